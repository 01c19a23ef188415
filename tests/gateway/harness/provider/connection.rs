//! Reads requests from one connection and plays the scripted reply to each.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::State;
use super::received::Received;
use super::reply::{Reply, Step};

enum Ending {
    KeepAlive,
    Reset,
}

pub(super) async fn serve(
    mut socket: TcpStream,
    tls: Option<TlsAcceptor>,
    state: Arc<Mutex<State>>,
) {
    socket.set_nodelay(true).unwrap();
    let ending = match tls {
        None => converse(&mut socket, &state).await,
        Some(tls) => match tls.accept(&mut socket).await {
            Ok(stream) => converse(stream, &state).await,
            Err(error) => Err(error),
        },
    };
    if matches!(ending, Ok(Ending::Reset)) {
        socket.set_zero_linger().unwrap();
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    state: &Mutex<State>,
) -> io::Result<Ending> {
    let mut stream = BufReader::new(stream);
    loop {
        let request = read_request(&mut stream).await?;
        let reply = state.lock().reply_to(request);
        let ending =
            play(&reply, &mut stream).await.inspect_err(|_| state.lock().abandoned += 1)?;
        if matches!(ending, Ending::Reset) {
            return Ok(ending);
        }
    }
}

async fn read_request(stream: &mut BufReader<impl AsyncRead + Unpin>) -> io::Result<Received> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if stream.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    let request = Received { head, body: String::new() };
    assert_eq!(request.header("transfer-encoding"), None, "some providers need a content-length");
    let mut body = vec![0; request.header("content-length").map_or(0, |n| n.parse().unwrap())];
    stream.read_exact(&mut body).await?;
    let body = match request.header("content-type") {
        // Its strings can still be searched for.
        Some("application/x-protobuf") => String::from_utf8_lossy(&body).into_owned(),
        _ => String::from_utf8(body).unwrap(),
    };
    Ok(Received { body, ..request })
}

async fn play(
    reply: &Reply,
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<Ending> {
    // As at real providers, a body that is ready in one piece has a length and any other is chunked.
    let length = match &reply.steps[..] {
        [.., Step::Head, Step::Send(body)] => Some(body.len()),
        _ => None,
    };
    for step in &reply.steps {
        match step {
            Step::Head => stream.write_all(head(reply, length).as_bytes()).await?,
            Step::Send(body) if length.is_some() => stream.write_all(body).await?,
            Step::Send(piece) => stream.write_all(&chunk(piece)).await?,
            Step::Wait(gate) => tokio::select! {
                () = gate.opened() => {}
                // Nothing is pipelined, so a read returns only when the gateway hangs up.
                _ = stream.read_u8() => return Err(io::ErrorKind::ConnectionAborted.into()),
            },
            Step::Reset => return Ok(Ending::Reset),
        }
        stream.flush().await?;
    }
    if length.is_none() {
        stream.write_all(&chunk(&[])).await?;
        stream.flush().await?;
    }
    Ok(Ending::KeepAlive)
}

fn head(reply: &Reply, length: Option<usize>) -> String {
    let framing = match length {
        Some(length) => format!("content-length: {length}"),
        None => "transfer-encoding: chunked".to_owned(),
    };
    let headers = reply.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
    format!("HTTP/1.1 {} Scripted\r\n{}{framing}\r\n\r\n", reply.status, String::from_iter(headers))
}

fn chunk(piece: &[u8]) -> Vec<u8> {
    [format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat()
}
