//! Tar and zip archives. They are opened in memory, so no name in one is ever used as a path on disk.

use std::io::{self, Cursor, Read};

use bzip2::read::MultiBzDecoder;
use lzma_rust2::XzReader;
use ruzstd::decoding::{
    StreamingDecoder,
    errors::{FrameDecoderError::ReadFrameHeaderError, ReadFrameHeaderError::SkipFrame},
};
use zip::{ZipArchive, result::ZipError};

use crate::{
    blob,
    blob::BlobError,
    content::{Files, MAX_FILES},
    path,
};

/// What makes `helm.chart` an archive and not a folder. Its format is told from its content.
pub(crate) const EXTENSIONS: [&str; 11] =
    ["tgz", "gz", "tar", "zip", "tbz2", "bz2", "txz", "xz", "tzst", "zst", "zstd"];
pub(crate) const MAX_PACKED: usize = 256;
/// The memory that an xz stream may ask for. zstd's library has the same limit.
const MAX_WINDOW_KIB: u32 = 128 << 10;

#[derive(Debug, thiserror::Error)]
pub enum ArchiveError {
    #[error("the archive cannot be inflated: {0}")]
    Gzip(#[from] BlobError),
    #[error("the archive is not valid {0}: {1}")]
    Corrupt(&'static str, io::Error),
    #[error("it is not a zip archive, or a tar archive that is plain or compressed with gzip, bzip2, xz or zstd")]
    Tar(#[from] io::Error),
    #[error("the archive has a file outside its own folder, or more than {MAX_FILES} files")]
    Entries,
    #[error("the archive has no Chart.yaml")]
    NoChart,
    #[error("the chart has more than {MAX_PACKED} packed dependencies, or more than {} MiB", blob::MAX_BYTES >> 20)]
    TooMany,
}

/// Its regular files.
pub fn entries(archive: &[u8]) -> Result<Files, ArchiveError> {
    let mut tar = Inflated::default();
    match archive {
        [b'P', b'K', 3, 4, ..] => return zip_entries(archive),
        [0x1f, 0x8b, ..] => tar.0 = blob::inflate(archive)?,
        [b'B', b'Z', b'h', ..] => tar.append("bzip2", MultiBzDecoder::new(archive))?,
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => {
            tar.append("xz", XzReader::new_mem_limit(archive, true, MAX_WINDOW_KIB))?;
        }
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => tar.append_zstd(archive)?,
        _ => tar.append("tar", archive)?,
    }
    let mut files = Files::default();
    for (index, entry) in tar::Archive::new(tar.0.as_slice()).entries()?.enumerate() {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            add(&mut files, index, &entry.path_bytes(), bytes)?;
        }
    }
    Ok(files)
}

fn zip_entries(archive: &[u8]) -> Result<Files, ArchiveError> {
    let corrupt = |error: ZipError| ArchiveError::Corrupt("zip", error.into());
    let (mut zip, mut files) = (ZipArchive::new(Cursor::new(archive)).map_err(corrupt)?, Files::default());
    // One bound covers all entries, whatever sizes they declare.
    let mut all = Inflated::default();
    for index in 0..zip.len() {
        let (mut entry, start) = (zip.by_index(index).map_err(corrupt)?, all.0.len());
        if entry.is_file() {
            all.append("zip", &mut entry)?;
            add(&mut files, index, entry.name_raw(), all.0[start..].to_vec())?;
        }
    }
    Ok(files)
}

fn add(files: &mut Files, index: usize, name: &[u8], bytes: Vec<u8>) -> Result<(), ArchiveError> {
    // Helm reads the backslashes of an archive made on Windows as slashes.
    let name = path::resolve("", &String::from_utf8_lossy(name).replace('\\', "/")).filter(|_| index < MAX_FILES);
    name.and_then(|name| files.insert(name, bytes).ok()).ok_or(ArchiveError::Entries)
}

/// At most [`blob::MAX_BYTES`].
#[derive(Default)]
struct Inflated(Vec<u8>);

impl Inflated {
    fn append(&mut self, format: &'static str, stream: impl Read) -> Result<(), ArchiveError> {
        let room = (blob::MAX_BYTES + 1 - self.0.len()) as u64;
        stream.take(room).read_to_end(&mut self.0).map_err(|error| ArchiveError::Corrupt(format, error))?;
        if self.0.len() > blob::MAX_BYTES { Err(BlobError::TooLarge.into()) } else { Ok(()) }
    }

    /// The library reads one frame at a time, and leaves its checksum to the caller.
    fn append_zstd(&mut self, mut frames: &[u8]) -> Result<(), ArchiveError> {
        let corrupt = |cause: &str| ArchiveError::Corrupt("zstd", io::Error::other(cause.to_owned()));
        while !frames.is_empty() {
            let skipped = match StreamingDecoder::new(&mut frames) {
                Ok(mut frame) => {
                    self.append("zstd", &mut frame)?;
                    let (stated, found) =
                        (frame.decoder.get_checksum_from_data(), frame.decoder.get_calculated_checksum());
                    stated
                        .is_none_or(|_| stated == found)
                        .then_some(0)
                        .ok_or_else(|| corrupt("its checksum is wrong"))?
                }
                Err(ReadFrameHeaderError(SkipFrame { length, .. })) => length as usize,
                Err(error) => return Err(corrupt(&error.to_string())),
            };
            frames = frames.get(skipped..).unwrap_or_default();
        }
        Ok(())
    }
}
