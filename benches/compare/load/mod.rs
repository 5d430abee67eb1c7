//! The load generator: what is asked, how it is sent, and how each reply is checked.

mod connection;
mod drive;
mod reply;
mod request;
mod workload;

pub use connection::{Connection, Endpoint};
pub use drive::{Clients, Limit, create_tasks, open_idle_streams};
pub use reply::Reply;
pub use request::Request;
pub use workload::{Client, Operation, PAGE_SIZE, Task, Workload};
