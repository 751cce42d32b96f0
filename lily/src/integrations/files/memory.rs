//! Answers for a small file from memory, with no trip to a blocking thread.
//!
//! Each request still asks the system whether the file has changed. That is one quick call on a local file system, and
//! could hold a worker for long on a remote one, so only local files are kept.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use headers::{ETag, HeaderMapExt, IfNoneMatch};
use http::header::{IF_MATCH, IF_MODIFIED_SINCE, IF_NONE_MATCH, IF_UNMODIFIED_SINCE, RANGE};
use http::{HeaderMap, Method, StatusCode};
use lily::{Request, Response};

use super::validators::Stamp;
use crate::integrations::cache::Cache;

const MOST_BYTES: usize = 16 << 20;
const ENTRY_OVERHEAD: usize = 1024;
/// Writes through a memory map need not change a file's times, so its content is read again this often.
const CONTENT_LIFE: Duration = Duration::from_secs(1);

/// By the path below the folder's prefix.
pub(super) struct Memory(Cache<Box<str>, Arc<Entry>>);

struct Entry {
    file: Seen,
    tag: ETag,
    headers: HeaderMap,
    content: Bytes,
    read: Instant,
}

/// A file as it was just before it was read, and reached through no symlink below the root.
pub(super) struct Seen {
    /// It begins with the root as that was given, which may be a symlink that a deployment swaps.
    path: PathBuf,
    folders_below_root: usize,
    stamp: Stamp,
}

impl Seen {
    /// `None` for a file that is not to be kept. It blocks.
    pub(super) fn of(root: &Path, relative: &Path) -> Option<Self> {
        let (path, folders_below_root) =
            (root.join(relative), relative.components().count().checked_sub(1)?);
        let stamp = Stamp::of(&fs::symlink_metadata(&path).ok()?).ok()?;
        let seen = Self { path, folders_below_root, stamp };
        (seen.stamp.is_settled() && seen.is_unchanged() && is_local(&seen.path)).then_some(seen)
    }

    fn is_unchanged(&self) -> bool {
        let mut folders = self.path.ancestors().skip(1).take(self.folders_below_root);
        let file = fs::symlink_metadata(&self.path).ok().filter(fs::Metadata::is_file);
        file.is_some_and(|file| Stamp::of(&file).is_ok_and(|stamp| stamp == self.stamp))
            && folders.all(|folder| fs::symlink_metadata(folder).is_ok_and(|it| it.is_dir()))
    }
}

#[cfg(target_os = "linux")]
fn is_local(path: &Path) -> bool {
    // ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS, F2FS, SquashFS and EROFS.
    const LOCAL: [u32; 9] = [
        0xef53,
        0x5846_5342,
        0x9123_683e,
        0x0102_1994,
        0x794c_7630,
        0x2fc1_2fc1,
        0xf2f5_2010,
        0x7371_7368,
        0xe0f5_e1e2,
    ];
    rustix::fs::statfs(path).is_ok_and(|system| LOCAL.contains(&(system.f_type as u32)))
}

#[cfg(not(target_os = "linux"))]
fn is_local(_: &Path) -> bool {
    false
}

impl Memory {
    pub(super) fn new() -> Self {
        Self(Cache::new(16, MOST_BYTES))
    }

    /// Keeps `response` if it is the whole file.
    pub(super) fn keep(&self, below: &str, file: Seen, response: &Response) {
        let whole = response
            .body()
            .as_bytes()
            .filter(|it| response.status() == 200 && it.len() as u64 == file.stamp.size);
        let Some((content, tag)) = whole.cloned().zip(response.headers().typed_get()) else {
            return;
        };
        let weight = ENTRY_OVERHEAD + below.len() + file.path.as_os_str().len() + content.len();
        let entry =
            Entry { file, tag, headers: response.headers().clone(), content, read: Instant::now() };
        self.0.insert(below.into(), Arc::new(entry), weight);
    }

    /// Answers a plain GET, and a browser's check of its copy. All else is left to the folder.
    pub(super) fn answer(&self, request: &Request) -> Option<Response> {
        let asked = request.headers();
        let is_special = |name| matches!(name, &RANGE | &IF_MATCH | &IF_UNMODIFIED_SINCE);
        if request.method() != Method::GET || asked.keys().any(is_special) {
            return None;
        }
        let entry = self.0.get(request.path_below_mount())?;
        let is_held = match asked.contains_key(IF_NONE_MATCH) {
            true => !asked.typed_get::<IfNoneMatch>()?.precondition_passes(&entry.tag),
            false if asked.contains_key(IF_MODIFIED_SINCE) => return None,
            false => false,
        };
        let may_be_sent = entry.read.elapsed() < CONTENT_LIFE
            && entry.content.len() <= request.budget().chunk_size();
        if !(is_held || may_be_sent) || !entry.file.is_unchanged() {
            return None;
        }
        let mut response = Response::default();
        *response.headers_mut() = entry.headers.clone();
        match is_held {
            true => *response.status_mut() = StatusCode::NOT_MODIFIED,
            false => *response.body_mut() = entry.content.clone().into(),
        }
        Some(response)
    }
}
