//! Tickets as an operator sees them, and as a webhook's receiver does.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::admin::Operator;
use super::{Provider, Reply, eventually};

/// A receiver of announcements. One that meets a reply queued on `server` is not kept.
pub struct WebhookReceiver {
    pub server: Provider,
    accepted: Arc<Mutex<Vec<Value>>>,
}

impl WebhookReceiver {
    pub fn on(server: Provider) -> Self {
        let accepted = Arc::<Mutex<Vec<Value>>>::default();
        let kept = Arc::clone(&accepted);
        server.answer_with(move |request| {
            kept.lock().push(request.json());
            Reply::json(202, &json!({}))
        });
        Self { server, accepted }
    }

    pub fn start() -> Self {
        Self::on(Provider::healthy())
    }

    /// Waits for at least `count` bodies, and returns all so far.
    pub async fn bodies(&self, count: usize) -> Vec<Value> {
        let what = format!("{count} announcements arrive");
        eventually(&what, async || self.accepted.lock().len() >= count).await;
        self.accepted.lock().clone()
    }

    /// The same for the `json` format, with each as "event workflow".
    pub async fn events(&self, count: usize) -> Vec<String> {
        let summary = |body: &Value| {
            [&body["event"], &body["ticket"]["workflow"]].map(|it| it.as_str().unwrap()).join(" ")
        };
        self.bodies(count).await.iter().map(summary).collect()
    }
}

impl Operator<'_> {
    pub async fn tickets(self, query: &str) -> Vec<Value> {
        self.pages(&format!("/tickets?{query}"), "tickets").await.concat()
    }

    /// Waits for a workflow to have an open ticket, and requires that it has only one.
    pub async fn ticket(self, workflow: &str) -> Value {
        let open = async || self.tickets(&format!("state=open&workflow={workflow}")).await;
        eventually(&format!("{workflow} has a ticket"), async || !open().await.is_empty()).await;
        let [ticket] = open().await.try_into().unwrap();
        ticket
    }

    pub async fn approve(self, ticket: &Value, amounts: Value) -> Value {
        let path = format!("/tickets/{}/approve", ticket["id"].as_str().unwrap());
        self.post(&path, amounts).await.assert_ok().json()
    }

    pub async fn deny(self, ticket: &Value) -> Value {
        let path = format!("/tickets/{}/deny", ticket["id"].as_str().unwrap());
        self.post(&path, json!({})).await.assert_ok().json()
    }
}
