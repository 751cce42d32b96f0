//! A file's `ETag` and `Last-Modified`.
//!
//! Size and modification time cannot tell two versions apart, since reproducible builds give every file one
//! time. So the tag is a hash of the content, which replicas also agree on.

use std::fs::{File, Metadata};
use std::io::{self, Read, Seek};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use aws_lc_rs::digest::{self, Digest, SHA256};
use hashlink::LruCache;
use headers::ETag;
use lily::Result;

use crate::support::sync::lock;

/// Hashing a larger file would delay its first byte, so its tag is a hash of its [`Version`] instead.
const LARGEST_HASHED: u64 = 32 << 20;
const MOST_REMEMBERED: usize = 10_000;
/// The coarsest resolution of file timestamps. Two writes within it can leave the same times, so the hash of a file
/// that changed this recently is not cached.
const CLOCK_STEP: Duration = Duration::from_secs(2);

static HASHES: LazyLock<Mutex<LruCache<Version, u128>>> =
    LazyLock::new(|| Mutex::new(LruCache::new(MOST_REMEMBERED)));

/// The key of the hash cache.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Version {
    path: PathBuf,
    stamp: Stamp,
}

/// The metadata that changes, on this machine, when a file is written to or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Stamp {
    pub(super) size: u64,
    modified: SystemTime,
    /// With its device.
    inode: (u64, u64),
    /// The inode's change time. Unlike `modified`, it is not preserved by tools that copy or unpack files.
    changed: SystemTime,
}

impl Stamp {
    pub(super) fn of(metadata: &Metadata) -> io::Result<Self> {
        let (inode, changed) = inode_and_change(metadata);
        Ok(Self { size: metadata.len(), modified: metadata.modified()?, inode, changed })
    }

    /// When the file last changed.
    fn date(&self) -> SystemTime {
        let (Self { modified, changed, .. }, now) = (*self, SystemTime::now());
        // A modification time in the future comes from another machine's clock, and says nothing.
        if modified > now { changed } else { modified.max(changed) }.clamp(UNIX_EPOCH, now)
    }

    /// Whether any further change will give the file another stamp.
    pub(super) fn is_settled(&self) -> bool {
        self.date() + CLOCK_STEP < SystemTime::now()
    }
}

/// The tag of an open file, when it last changed, and what it holds. The file is left at its start.
pub(super) fn of(
    file: &mut File,
    path: &Path,
    metadata: &Metadata,
) -> Result<(ETag, SystemTime, Content)> {
    let stamp = Stamp::of(metadata)?;
    let (size, date, is_settled) = (stamp.size, stamp.date(), stamp.is_settled());
    let version = Version { path: path.to_owned(), stamp };
    let remembered = lock(&HASHES).get(&version).copied();
    let hash = match remembered {
        Some(hash) => hash,
        None if size > LARGEST_HASHED => {
            shorten(digest::digest(&SHA256, format!("{version:?}").as_bytes()))
        }
        None => {
            let hash = hash_content(file, size)?;
            if is_settled {
                lock(&HASHES).insert(version, hash);
            }
            hash
        }
    };
    Ok((format!("\"{hash:032x}\"").parse()?, date, Content { stamp, hash }))
}

/// What a file held when its tag was made.
pub(super) struct Content {
    stamp: Stamp,
    hash: u128,
}

impl Content {
    /// Whether the open `file` still has those bytes. A rename or a removal changes its stamp too, and does no harm.
    pub(super) fn is_in(&self, file: &mut File) -> io::Result<bool> {
        let (then, now) = (self.stamp, Stamp::of(&file.metadata()?)?);
        if now == then || then.size > LARGEST_HASHED {
            return Ok((now.size, now.modified) == (then.size, then.modified));
        }
        file.rewind()?;
        Ok(hash_content(file, then.size)? == self.hash)
    }
}

#[cfg(unix)]
fn inode_and_change(metadata: &Metadata) -> ((u64, u64), SystemTime) {
    use std::os::unix::fs::MetadataExt;
    let since = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
    ((metadata.dev(), metadata.ino()), UNIX_EPOCH + since)
}

#[cfg(not(unix))]
fn inode_and_change(metadata: &Metadata) -> ((u64, u64), SystemTime) {
    ((0, 0), metadata.created().unwrap_or(UNIX_EPOCH))
}

fn hash_content(file: &mut File, size: u64) -> io::Result<u128> {
    let (mut hash, mut buffer) = (digest::Context::new(&SHA256), vec![0; 64 * 1024]);
    let mut content = file.by_ref().take(size);
    while let length @ 1.. = content.read(&mut buffer)? {
        hash.update(&buffer[..length]);
    }
    file.rewind()?;
    Ok(shorten(hash.finish()))
}

fn shorten(digest: Digest) -> u128 {
    u128::from_be_bytes(*digest.as_ref().first_chunk().expect("SHA-256 has 32 bytes"))
}
