//! Files that SOPS has encrypted for age keys.
//!
//! A hub passes them on as they are. In the cluster, [`Sources::decrypt`] takes each through `format` and `file`, before
//! anything is rendered. `ciphertext` then keeps whatever is still encrypted from being applied as the password.

mod ciphertext;
mod error;
mod file;
mod format;
mod keys;
mod metadata;
mod sources;
mod value;
mod values;

pub use ciphertext::{ciphertext_in, has_stand_in, is_encrypted, mac_if_opaque};
pub use error::DecryptError;
pub use file::Decryptor;
pub use keys::Keys;
pub use sources::{Decryption, Sources};
pub(crate) use values::carry;
