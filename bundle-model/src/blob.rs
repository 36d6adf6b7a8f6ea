//! How bytes of any size are stored in Secrets: compressed, cut into parts, and named by their SHA-256.

use std::io::{self, Read, Write};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use crate::digest::sha256_hex;

/// The version of this format. It is stored on every part.
pub const FORMAT: &str = "1";
/// A Secret holds at most 1 MiB.
pub const PART_BYTES: usize = 1000 * 1024;
/// The most that anything stored may inflate to.
pub const MAX_BYTES: usize = 96 << 20;

#[derive(Debug, thiserror::Error)]
pub enum BlobError {
    #[error("it is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    #[error("it is not valid gzip: {0}")]
    Gzip(#[from] io::Error),
    #[error("it does not match its SHA-256")]
    Corrupt,
}

/// What a blob holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlobKind {
    /// A bundle's files.
    Content,
    /// The objects rendered from them.
    Render,
    /// The objects that Fleet last rendered for it.
    Handover,
}

impl BlobKind {
    /// The blob's name: 63 characters, so that it is also a valid label value.
    pub fn name(self, plain: &[u8]) -> String {
        format!("{}{}", self.prefix(), &sha256_hex(plain)[..61])
    }

    pub fn prefix(self) -> &'static str {
        match self {
            Self::Content => "s-",
            Self::Render => "r-",
            Self::Handover => "h-",
        }
    }

    /// Inflates a blob and checks it against its name.
    pub fn open(self, name: &str, compressed: &[u8]) -> Result<Vec<u8>, BlobError> {
        let plain = inflate(compressed)?;
        if self.name(&plain) == name { Ok(plain) } else { Err(BlobError::Corrupt) }
    }
}

/// The name of the Secret that holds one part of a blob.
pub fn part_name(blob: &str, index: usize) -> String {
    format!("{blob}-{index}")
}

pub fn compress(plain: &[u8]) -> Result<Vec<u8>, BlobError> {
    if plain.len() > MAX_BYTES {
        return Err(BlobError::TooLarge);
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(plain)?;
    Ok(encoder.finish()?)
}

pub fn inflate(compressed: &[u8]) -> Result<Vec<u8>, BlobError> {
    let mut plain = Vec::new();
    GzDecoder::new(compressed).take(MAX_BYTES as u64 + 1).read_to_end(&mut plain)?;
    if plain.len() > MAX_BYTES { Err(BlobError::TooLarge) } else { Ok(plain) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_blob_opens_only_under_its_own_name() {
        let name = BlobKind::Content.name(b"files");
        assert_eq!(BlobKind::Content.open(&name, &compress(b"files").unwrap()).unwrap(), b"files");
        assert!(matches!(BlobKind::Content.open(&name, &compress(b"forged").unwrap()), Err(BlobError::Corrupt)));
    }
}
