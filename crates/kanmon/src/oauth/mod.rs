//! OAuth on both sides of the hub: who calls it, and with whose credentials it calls its servers.

mod access;
mod guard;
mod invitation;
mod keeper;
mod pages;
mod settings;
pub mod step_up;

pub use access::{Access, Equipped, Provider, Subjects, client_for};
pub use guard::{Guard, lacks_profile_scopes};
pub use invitation::{UNLINKED, invite};
pub use keeper::{Account, Keeper, Link};
pub use pages::router;
pub use settings::{AuthSettings, GrantKind, UpstreamSettings, secrets};
