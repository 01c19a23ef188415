//! A workflow's status, as `GET /fuseline/v1/workflow` reports it.

use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Deserialize)]
pub struct Status {
    pub tenant: String,
    pub workflow: String,
    pub state: String,
    pub used: Usage,
    pub held: Usage,
    pub limits: Value,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq)]
pub struct Usage {
    pub iterations: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub usd: f64,
}

impl Usage {
    /// Iterations, input tokens and output tokens: what does not depend on a price table.
    pub fn counts(self) -> (u64, u64, u64) {
        (self.iterations, self.input_tokens, self.output_tokens)
    }

    pub fn tokens(self) -> u64 {
        self.input_tokens + self.output_tokens
    }
}
