//! What Fuseline's figures must not exceed, and what we would like them not to.

use serde::Serialize;

use self::Limit::{TimesNginx, Value};

#[derive(Clone, Copy)]
pub struct Goal {
    pub required: &'static [Limit],
    pub aim: &'static [Limit],
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    TimesNginx(f64),
    /// In the figure's own unit.
    Value(f64),
}

impl Goal {
    pub const NONE: Self = Self { required: &[], aim: &[] };
    pub const SMALL_CPU: Self = Self { required: &[TimesNginx(1.5)], aim: &[TimesNginx(1.25)] };
    pub const AGENT_CPU: Self = Self { required: &[TimesNginx(1.75)], aim: &[TimesNginx(1.25)] };
    pub const EVENT_CPU: Self = Self { required: &[TimesNginx(1.15)], aim: &[TimesNginx(1.0)] };
    /// For a request that is translated or signed.
    pub const REWRITE_CPU: Self = Self { required: &[TimesNginx(3.5)], aim: &[TimesNginx(2.5)] };
    /// Redis's own, against nginx's for a small request.
    pub const REDIS_CPU: Self = Self { required: &[TimesNginx(4.0)], aim: &[TimesNginx(2.0)] };
    pub const STREAM_KIB: Self = Self { required: &[Value(40.0)], aim: &[Value(18.0)] };
    pub const ADDED_MICROS: Self =
        Self { required: &[TimesNginx(3.0), Value(1000.0)], aim: &[TimesNginx(1.5)] };
    pub const FAILOVER_MICROS: Self = Self { required: &[Value(2000.0)], aim: &[Value(500.0)] };
    pub const REDIS_MICROS: Self = Self { required: &[Value(1000.0)], aim: &[] };
    pub const IDLE_MIB: Self = Self { required: &[Value(25.0)], aim: &[] };
    pub const READY_MILLIS: Self = Self { required: &[Value(100.0)], aim: &[] };
}
