//! Files that SOPS has encrypted.

mod ciphertext;

pub use ciphertext::{REFUSAL, ciphertext_in, is_encrypted};
