//! MCP messages as raw JSON.
//!
//! A message is validated once and then only sliced, so unknown fields and every digit of every
//! number pass through untouched. Nothing here does IO.
#![warn(missing_docs)]

mod capabilities;
mod error;
mod frame;
mod json;
pub mod meta;
mod object;
mod revision;
mod scanner;
mod strings;

pub use bytestring::ByteString as Text;
pub use capabilities::{Ability, Capabilities};
pub use error::RpcError;
pub use frame::{Frame, Malformed};
pub use json::Json;
pub use object::Object;
pub use revision::Revision;
pub use scanner::{JsonError, Strictness};

/// The largest message that is read from a peer, in bytes.
pub const MAX_MESSAGE_BYTES: usize = 64 << 20;
