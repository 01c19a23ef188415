//! A TCP proxy between a gateway and Redis. It lets a test see what is sent and to lose a reply.

use std::net::Ipv4Addr;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::harness::Redis;

pub struct RedisProxy {
    pub url: String,
    state: Arc<Mutex<State>>,
    server: JoinHandle<()>,
}

/// What the gateway gets in place of a reply.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    HangUp,
    Silence,
}

#[derive(Default)]
struct State {
    sent: Vec<u8>,
    next_loss: Option<Loss>,
    losses: usize,
}

impl RedisProxy {
    pub async fn start(redis: &Redis) -> Self {
        let target = (Ipv4Addr::LOCALHOST, redis.port());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let url = format!("redis://{}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = Arc::clone(&state);
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (gateway, _) = listener.accept().await.unwrap();
                let redis = TcpStream::connect(target).await.unwrap();
                connections.spawn(forward(gateway, redis, Arc::clone(&shared)));
            }
        });
        Self { url, state, server }
    }

    /// Lets Redis apply the next reservation or settlement, and keeps its reply from the gateway.
    pub fn lose_next_reply(&self, loss: Loss) {
        self.state.lock().next_loss = Some(loss);
    }

    pub fn losses(&self) -> usize {
        self.state.lock().losses
    }

    pub fn has_forwarded(&self, text: &str) -> bool {
        String::from_utf8_lossy(&self.state.lock().sent).contains(text)
    }
}

impl Drop for RedisProxy {
    fn drop(&mut self) {
        self.server.abort();
    }
}

impl State {
    fn note(&mut self, commands: &[u8]) -> Option<Loss> {
        self.sent.extend(commands);
        let commands = String::from_utf8_lossy(commands);
        self.next_loss.take_if(|_| commands.contains(":lease:") && !commands.contains("renew"))
    }
}

async fn forward(
    mut gateway: TcpStream,
    mut redis: TcpStream,
    state: Arc<Mutex<State>>,
) -> io::Result<()> {
    let (mut commands, mut replies) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    let loss = loop {
        tokio::select! {
            read = gateway.read(&mut commands) => {
                let commands @ [_, ..] = &commands[..read?] else { return Ok(()) };
                let loss = state.lock().note(commands);
                redis.write_all(commands).await?;
                if let Some(loss) = loss {
                    break loss;
                }
            }
            read = redis.read(&mut replies) => {
                let replies @ [_, ..] = &replies[..read?] else { return Ok(()) };
                gateway.write_all(replies).await?;
            }
        }
    };
    // Redis closes its side only once it has run all that it was sent.
    redis.shutdown().await?;
    io::copy(&mut redis, &mut io::sink()).await?;
    state.lock().losses += 1;
    if let Loss::Silence = loss {
        io::copy(&mut gateway, &mut io::sink()).await?;
    }
    Ok(())
}
