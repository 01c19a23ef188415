//! Tickets, by which the gateway asks a person to decide something, and the webhooks that announce
//! them.

mod message;
mod service;
mod ticket;
mod webhook;

pub use self::service::TicketService;
pub use self::ticket::{Incident, Resolution, State, Ticket};
pub use self::webhook::{Webhook, WebhookWorkers};
