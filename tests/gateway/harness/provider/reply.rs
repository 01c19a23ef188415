//! The script for one reply. It ends cleanly after its last step unless a step ends it first.

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::sync::watch;

#[derive(Clone, Debug)]
pub struct Reply {
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Head,
    Send(Bytes),
    Wait(Gate),
    Reset,
}

/// Holds every reply that waits on it until the test opens it. It then stays open.
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<bool>);

impl Reply {
    /// Headers, and so far an empty body.
    pub fn new(status: u16, content_type: &str) -> Self {
        Self { status, headers: Vec::new(), steps: vec![Step::Head] }
            .header("content-type", content_type)
    }

    pub fn json(status: u16, body: &Value) -> Self {
        Self::new(status, "application/json").send([body.to_string()])
    }

    /// A reset in place of any response.
    pub fn hang_up() -> Self {
        Self { steps: vec![Step::Reset], ..Self::stream() }
    }

    pub fn stream() -> Self {
        Self::new(200, "text/event-stream")
    }

    /// An error that says no more than its status does.
    pub fn error(status: u16) -> Self {
        Self::json(status, &json!({"error": {"message": format!("Scripted {status}.")}}))
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Sends each piece in a write and an HTTP chunk of its own.
    pub fn send(mut self, pieces: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let pieces = pieces.into_iter().map(|piece| Bytes::copy_from_slice(piece.as_ref()));
        // An empty chunk would end the body.
        self.steps.extend(pieces.filter(|piece| !piece.is_empty()).map(Step::Send));
        self
    }

    /// Cuts what has been scripted so far into pieces of at most `size` bytes.
    pub fn split(mut self, size: usize) -> Self {
        for step in std::mem::take(&mut self.steps) {
            match step {
                Step::Send(piece) => self = self.send(piece.chunks(size)),
                other => self.steps.push(other),
            }
        }
        self
    }

    /// Pauses here until `gate` opens.
    pub fn wait(mut self, gate: &Gate) -> Self {
        self.steps.push(Step::Wait(gate.clone()));
        self
    }

    /// Sends nothing, not even headers, until `gate` opens.
    pub fn held(mut self, gate: &Gate) -> Self {
        self.steps.insert(0, Step::Wait(gate.clone()));
        self
    }

    /// Goes silent here until the gateway hangs up.
    pub fn stall(self) -> Self {
        self.wait(&Gate::default())
    }

    /// Ends the connection here with a TCP reset.
    pub fn reset(mut self) -> Self {
        self.steps.push(Step::Reset);
        self
    }
}

impl Gate {
    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub(super) async fn opened(&self) {
        self.0.subscribe().wait_for(|&open| open).await.unwrap();
    }
}
