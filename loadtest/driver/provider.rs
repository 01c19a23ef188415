//! A provider with fixed replies. It refuses a request that arrives damaged.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Frame, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::AbortHandle;
use tokio::time::{MissedTickBehavior, interval};

use crate::bedrock::is_signed_invocation;
use crate::client::Pause;
use crate::payload::{EVENT, Fidelity, Form, LAST_EVENTS, RATE_LIMITED, Request};
use crate::tls::{Socket, Tls};

pub struct Provider {
    pub address: SocketAddr,
    state: Arc<State>,
    listener: AbortHandle,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Behaviour {
    /// Streams send one event, and from `let_streams_flow` on 50 a second.
    Answer,
    /// Streams send one event, and then nothing unless they are told to.
    IdleInStreams,
    /// Refuses a call that is not signed for Bedrock.
    AnswerIfSigned,
    /// Always 429, with no `Retry-After`.
    RateLimit,
}

impl Provider {
    pub async fn start(
        expected: &Arc<Request>,
        fidelity: Fidelity,
        behaviour: Behaviour,
        tls: Option<Tls>,
    ) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let address = listener.local_addr()?;
        let state = Arc::new(State {
            expected: expected.clone(),
            fidelity,
            last_rewrite: Mutex::default(),
            behaviour,
            tls,
            calls: AtomicUsize::new(0),
            events: AtomicUsize::new(0),
            flowing: AtomicBool::new(false),
            finishing: watch::Sender::new(false),
            prompt: Notify::new(),
            pause: OnceLock::new(),
        });
        let listener = tokio::spawn(state.clone().accept(listener)).abort_handle();
        Ok(Self { address, state, listener })
    }

    /// A slow proxy would never get its last streams open while it relayed the first.
    pub fn let_streams_flow(&self) {
        self.state.flowing.store(true, Relaxed);
    }

    /// Has one of the open streams send an event.
    pub fn send_event(&self) {
        self.state.prompt.notify_one();
    }

    pub fn pause_before_replies(&self, pause: Pause) {
        self.state.pause.get_or_init(|| pause);
    }

    pub fn finish_streams(&self) {
        self.state.finishing.send_replace(true);
    }

    pub fn events_sent(&self) -> usize {
        self.state.events.load(Relaxed)
    }

    pub fn expect_calls(&self, expected: usize) -> Result<()> {
        let calls = self.state.calls.load(Relaxed);
        ensure!(calls == expected, "a provider saw {calls} calls rather than {expected}");
        Ok(())
    }
}

impl Drop for Provider {
    fn drop(&mut self) {
        self.listener.abort();
    }
}

struct State {
    expected: Arc<Request>,
    fidelity: Fidelity,
    last_rewrite: Mutex<Option<(Bytes, Form)>>,
    behaviour: Behaviour,
    tls: Option<Tls>,
    calls: AtomicUsize,
    events: AtomicUsize,
    flowing: AtomicBool,
    finishing: watch::Sender<bool>,
    prompt: Notify,
    pause: OnceLock<Pause>,
}

impl State {
    async fn accept(self: Arc<Self>, listener: TcpListener) -> Result<()> {
        loop {
            let (socket, _) = listener.accept().await?;
            tokio::spawn(self.clone().serve(socket));
        }
    }

    async fn serve(self: Arc<Self>, socket: TcpStream) -> Result<()> {
        socket.set_nodelay(true)?;
        let socket: Box<dyn Socket> = match &self.tls {
            Some(tls) => tls.accept(socket).await?,
            None => Box::new(socket),
        };
        let service = service_fn(move |request| self.clone().answer(request));
        Ok(http1::Builder::new().serve_connection(TokioIo::new(socket), service).await?)
    }

    fn recognise(&self, body: Bytes) -> Option<Form> {
        if self.fidelity == Fidelity::Bytes {
            return self.expected.recognise(&body);
        }
        // Parsing every request would add the provider's time to the proxy's latency.
        let mut last = self.last_rewrite.lock();
        if last.as_ref().is_none_or(|(known, _)| *known != body) {
            *last = self.expected.recognise_meaning(&body).map(|form| (body, form));
        }
        last.as_ref().map(|(_, form)| *form)
    }

    async fn answer(self: Arc<Self>, request: http::Request<Incoming>) -> hyper::Result<Reply> {
        // LiteLLM asks for this when it starts.
        if request.uri() == "/v1/models" {
            return Ok(json(StatusCode::OK, r#"{"object":"list","data":[]}"#));
        }
        if self.behaviour == Behaviour::AnswerIfSigned && !is_signed_invocation(&request) {
            return Ok(json(StatusCode::BAD_REQUEST, UNSIGNED));
        }
        let body = request.into_body().collect().await?.to_bytes();
        self.calls.fetch_add(1, Relaxed);
        self.pause.get().into_iter().for_each(|pause| pause());
        Ok(match (self.recognise(body), self.behaviour) {
            (None, _) => json(StatusCode::BAD_REQUEST, DAMAGED),
            (_, Behaviour::RateLimit) => json(StatusCode::TOO_MANY_REQUESTS, RATE_LIMITED),
            (Some(Form::Plain), _) => json(StatusCode::OK, self.expected.reply),
            (Some(Form::Streamed), _) => {
                let (sender, receiver) = mpsc::channel(1);
                tokio::spawn(self.stream(sender));
                reply(StatusCode::OK, "text/event-stream", Either::Right(Events(receiver)))
            }
        })
    }

    async fn stream(self: Arc<Self>, sender: mpsc::Sender<&'static str>) -> Result<()> {
        let mut finishing = self.finishing.subscribe();
        let mut ticks = interval(EVENT_GAP);
        // Catching up in a burst would put several events in one write, which is cheaper to relay.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        ticks.reset();
        // Ticks run even before the flow, so that streams stay out of step with each other.
        let mut due = true;
        loop {
            if due {
                sender.send(EVENT).await?;
                self.events.fetch_add(1, Relaxed);
            }
            tokio::select! {
                _ = ticks.tick(), if self.behaviour == Behaviour::Answer => {
                    due = self.flowing.load(Relaxed);
                }
                () = self.prompt.notified() => due = true,
                _ = finishing.wait_for(|finishing| *finishing) => break,
            }
        }
        Ok(sender.send(LAST_EVENTS).await?)
    }
}

struct Events(mpsc::Receiver<&'static str>);

impl Body for Events {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        self.0.poll_recv(context).map(|event| event.map(|text| Ok(Frame::data(text.into()))))
    }
}

type ReplyBody = Either<Full<Bytes>, Events>;
type Reply = Response<ReplyBody>;

fn json(status: StatusCode, body: &'static str) -> Reply {
    reply(status, "application/json", Either::Left(body.into()))
}

fn reply(status: StatusCode, content_type: &'static str, body: ReplyBody) -> Reply {
    let mut reply = Response::new(body);
    *reply.status_mut() = status;
    reply.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    reply
}

const DAMAGED: &str = r#"{"error":{"message":"The request is not the one that the client sent."}}"#;
const UNSIGNED: &str = r#"{"message":"The request is not a signed call to InvokeModel."}"#;
const EVENT_GAP: Duration = Duration::from_millis(20);
