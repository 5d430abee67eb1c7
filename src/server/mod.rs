//! Listeners: accepting, TLS, HTTP/1.1 and HTTP/2, and the bounds on clients that are slow or silent.

mod connection;
mod handler;
mod listener;
mod paced_body;
mod stall;
pub mod tls;
mod watchdog;
mod watched_socket;

pub use handler::{Handler, Peer};
pub use listener::{Server, bind};
