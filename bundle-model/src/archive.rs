//! Tar and zip archives. They are opened in memory, so no name in one is ever used as a path on disk.

use std::{
    collections::BTreeMap,
    io::{self, Cursor, Read},
};

use bzip2::read::MultiBzDecoder;
use lzma_rust2::XzReader;
use ruzstd::decoding::{
    StreamingDecoder,
    errors::{FrameDecoderError::ReadFrameHeaderError, ReadFrameHeaderError::SkipFrame},
};
use tar::EntryType;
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

#[derive(Default)]
pub struct Entries {
    pub files: Files,
    /// Each with its target.
    pub symlinks: BTreeMap<String, String>,
}

pub fn entries(archive: &[u8]) -> Result<Entries, ArchiveError> {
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
    let (mut found, mut copies) = (Entries::default(), Inflated::default());
    for (index, entry) in tar::Archive::new(tar.0.as_slice()).entries()?.enumerate() {
        let (mut entry, mut bytes) = (entry?, Vec::new());
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        match entry.header().entry_type() {
            EntryType::Regular => drop(entry.read_to_end(&mut bytes)?),
            EntryType::Link => {
                bytes = found.files.get(&name_of(index, &target)?).ok_or(ArchiveError::Entries)?.into();
                copies.append("tar", bytes.as_slice())?;
            }
            EntryType::Symlink => {
                found.add_symlink(index, &entry.path_bytes(), &target)?;
                continue;
            }
            _ => continue,
        }
        found.add(index, &entry.path_bytes(), bytes)?;
    }
    Ok(found)
}

fn zip_entries(archive: &[u8]) -> Result<Entries, ArchiveError> {
    let corrupt = |error: ZipError| ArchiveError::Corrupt("zip", error.into());
    let (mut zip, mut found) = (ZipArchive::new(Cursor::new(archive)).map_err(corrupt)?, Entries::default());
    // One bound covers all entries, whatever sizes they declare.
    let mut all = Inflated::default();
    for index in 0..zip.len() {
        let (mut entry, start) = (zip.by_index(index).map_err(corrupt)?, all.0.len());
        all.append("zip", &mut entry)?;
        if entry.is_symlink() {
            found.add_symlink(index, entry.name_raw(), &all.0[start..])?;
        } else if entry.is_file() {
            found.add(index, entry.name_raw(), all.0[start..].to_vec())?;
        }
    }
    Ok(found)
}

fn name_of(index: usize, name: &[u8]) -> Result<String, ArchiveError> {
    // Helm reads the backslashes of an archive made on Windows as slashes.
    let name = path::resolve("", &String::from_utf8_lossy(name).replace('\\', "/"));
    name.filter(|_| index < MAX_FILES).ok_or(ArchiveError::Entries)
}

impl Entries {
    fn add(&mut self, index: usize, name: &[u8], bytes: Vec<u8>) -> Result<(), ArchiveError> {
        self.files.insert(name_of(index, name)?, bytes).map_err(|_| ArchiveError::Entries)
    }

    fn add_symlink(&mut self, index: usize, name: &[u8], target: &[u8]) -> Result<(), ArchiveError> {
        self.symlinks.insert(name_of(index, name)?, String::from_utf8_lossy(target).into());
        Ok(())
    }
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
