//! What an operator does to a running gateway, and how an agent gets a child's envelope.
//!
//! A workflow is named by its `id`, which is `tenant/workflow`.

use serde_json::{Value, json};

use super::{Call, Finished, Gateway, Response, eventually};

/// Someone who holds the admin token that the gateway generated.
#[derive(Clone, Copy)]
pub struct Operator<'a>(&'a Gateway);

impl Gateway {
    pub fn operator(&self) -> Operator<'_> {
        Operator(self)
    }

    pub async fn ask_for_child(&self, parent: &str, claims: &Value) -> Response {
        self.send(&Call::post("/fuseline/v1/envelopes").bearer(parent).json(claims)).await
    }

    pub async fn child(&self, parent: &str, claims: Value) -> String {
        envelope_in(&self.ask_for_child(parent, &claims).await)
    }
}

impl Operator<'_> {
    pub fn token(self) -> String {
        self.0.home.read("fuseline-state/admin.token").trim().to_owned()
    }

    /// `path` is what follows `/admin/v1`.
    pub async fn get(self, path: &str) -> Response {
        self.0.admin(&Call::get(&format!("/admin/v1{path}")).bearer(&self.token())).await
    }

    pub async fn post(self, path: &str, body: impl ToString) -> Response {
        let call = Call::post(&format!("/admin/v1{path}")).body(body.to_string());
        self.0.admin(&call.bearer(&self.token())).await
    }

    /// The list called `name` on each page of `path`, which must have a query.
    pub async fn pages(self, path: &str, name: &str) -> Vec<Vec<Value>> {
        let (mut pages, mut cursor) = (Vec::new(), String::new());
        loop {
            let page = self.get(&format!("{path}&cursor={cursor}")).await.assert_ok().json();
            pages.push(page[name].as_array().unwrap().clone());
            let Some(next) = page["next_cursor"].as_str() else { return pages };
            assert_ne!(next, cursor, "the cursor does not advance");
            next.clone_into(&mut cursor);
        }
    }

    pub async fn mint(self, claims: Value) -> String {
        envelope_in(&self.post("/envelopes", claims).await)
    }

    pub async fn status(self, id: &str) -> Value {
        self.get(&format!("/workflows/{id}")).await.assert_ok().json()
    }

    /// Returns the status after the kill.
    pub async fn kill(self, id: &str) -> Value {
        self.post(&format!("/workflows/{id}/kill"), json!({})).await.assert_ok().json()
    }

    /// Returns the status after the grant.
    pub async fn grant(self, id: &str, amounts: Value) -> Value {
        self.post(&format!("/workflows/{id}/grant"), amounts).await.assert_ok().json()
    }

    pub async fn decisions(self, id: &str) -> Vec<Value> {
        self.pages(&format!("/workflows/{id}/decisions?limit=1000"), "decisions").await.concat()
    }

    /// Each of a workflow's records as "decision reason".
    pub async fn decision_summaries(self, id: &str) -> Vec<String> {
        let summary = |record: &Value| {
            ["decision", "reason"].map(|key| record[key].as_str().unwrap()).join(" ")
        };
        self.decisions(id).await.iter().map(summary).collect()
    }

    /// Waits until one of a workflow's calls is held for budget.
    pub async fn wait_until_held(self, id: &str) {
        let is_held =
            async || self.decision_summaries(id).await.contains(&"held budget_held".to_owned());
        eventually("a call is held", is_held).await;
    }

    /// Runs a command line, such as `kill run --json`, against this gateway.
    pub async fn run(self, line: &str) -> Finished {
        let line = format!("{line} --admin {}", self.0.admin_address);
        self.0.home.run(&line.split(' ').collect::<Vec<_>>()).await
    }
}

#[track_caller]
fn envelope_in(response: &Response) -> String {
    response.assert_ok().json()["envelope"].as_str().unwrap().to_owned()
}
