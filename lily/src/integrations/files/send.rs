//! Answers a request with one file: its conditions, its range, and its bytes.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::stream::try_unfold;
use headers::{
    ETag, HeaderMapExt, IfMatch, IfModifiedSince, IfNoneMatch, IfRange, IfUnmodifiedSince,
    LastModified,
};
use http::header::{
    ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, IF_RANGE, RANGE,
    X_CONTENT_TYPE_OPTIONS,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_range_header::{RangeUnsatisfiableError, parse_range_header};
use lily::integration::{Budget, Reservation};
use lily::{Body, Error, Request, Response, Result, Tasks};

use super::validators::{self, Content};

/// The part of a file that is still to be read.
struct Unsent {
    file: io::Take<File>,
    content: Content,
}

/// The parts of the request that the blocking task needs.
pub(super) struct FileRequest {
    method: Method,
    pub(super) headers: HeaderMap,
    tasks: Tasks,
    budget: Budget,
    descriptor: Arc<Reservation>,
}

/// Runs `answer` in a blocking task, after waiting for a turn to open a file and reserving a file descriptor.
pub(super) async fn run_blocking(
    request: &mut Request,
    answer: impl FnOnce(&FileRequest) -> Result<Response> + Send + 'static,
) -> Result<Response> {
    let budget = request.budget();
    let _turn = budget.turn_to_open().await;
    let asked = FileRequest {
        descriptor: Arc::new(budget.reserve_descriptor().await?),
        budget: budget.clone(),
        method: request.method().clone(),
        headers: request.headers().clone(),
        tasks: request.tasks().clone(),
    };
    request.tasks().spawn_blocking(move || answer(&asked)).await?
}

pub(super) fn no_such_file() -> Error {
    Error::not_found("There is no such file.")
}

/// A file that is absent or forbidden is a 404. Anything else is the server's fault.
pub(super) fn io_error(error: io::Error) -> Error {
    use ErrorKind::{InvalidFilename, InvalidInput, NotADirectory, NotFound, PermissionDenied};
    match error.kind() {
        NotFound | NotADirectory | PermissionDenied | InvalidFilename | InvalidInput => {
            no_such_file().with_cause(error)
        }
        _ => error.into(),
    }
}

impl FileRequest {
    /// Sends the file at `path`, with the media type that `name` suggests.
    pub(super) fn send(&self, path: &Path, name: &Path) -> Result<Response> {
        // Check the file's type before opening it, since opening a named pipe would block.
        if !fs::metadata(path).map_err(io_error)?.is_file() {
            return Err(no_such_file());
        }
        let mut file = File::open(path).map_err(io_error)?;
        let metadata = file.metadata()?;
        let size = metadata.len();
        let (tag, modified, content) = validators::of(&mut file, path, &metadata)?;

        let mut response = Response::default();
        response.headers_mut().typed_insert(tag.clone());
        response.headers_mut().typed_insert(LastModified::from(modified));
        response.headers_mut().insert(CONTENT_TYPE, media_type(name)?);
        if !self.has_changed(&tag, modified)? {
            // `Compression` needs the type and the length to give this 304 the `ETag` and `Vary` that a 200 would have.
            response.headers_mut().insert(CONTENT_LENGTH, size.into());
            *response.status_mut() = StatusCode::NOT_MODIFIED;
            return Ok(response);
        }
        let range = self.range(size, &tag, modified)?;
        if let Some(range) = &range {
            *response.status_mut() = StatusCode::PARTIAL_CONTENT;
            response.headers_mut().insert(
                CONTENT_RANGE,
                format!("bytes {}-{}/{size}", range.start, range.end - 1).try_into()?,
            );
            file.seek(SeekFrom::Start(range.start))?;
        }
        let length = range.map_or(size, |range| range.end - range.start);
        let headers = response.headers_mut();
        headers.insert(CONTENT_LENGTH, length.into());
        headers.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));

        let mut unsent = Unsent { file: file.take(length), content };
        *response.body_mut() = match length {
            _ if self.method == Method::HEAD => Body::empty(),
            _ if length <= self.budget.chunk_size() as u64 => unsent.read_chunk(length)?.into(),
            _ => {
                let (tasks, budget) = (self.tasks.clone(), self.budget.clone());
                let chunks =
                    Chunks { tasks, budget, unsent, _descriptor: Arc::clone(&self.descriptor) };
                Body::from_stream(try_unfold(chunks, Chunks::next))
            }
        };
        Ok(response)
    }

    /// Evaluates the conditions in the order of RFC 9110.
    fn has_changed(&self, tag: &ETag, modified: SystemTime) -> Result<bool> {
        if !matches!(self.method, Method::GET | Method::HEAD) {
            return Ok(true);
        }
        let is_as_expected = match self.headers.typed_get::<IfMatch>() {
            Some(expected) => expected.precondition_passes(tag),
            None => self
                .headers
                .typed_get::<IfUnmodifiedSince>()
                .is_none_or(|since| since.precondition_passes(modified)),
        };
        if !is_as_expected {
            return Err(Error::new(StatusCode::PRECONDITION_FAILED, "The file has changed."));
        }
        Ok(match self.headers.typed_get::<IfNoneMatch>() {
            Some(known) => known.precondition_passes(tag),
            // Any other date counts as a change, since a rollback brings back an older file.
            None => self.headers.typed_get() != Some(IfModifiedSince::from(modified)),
        })
    }

    /// The one range to send. A malformed header, or one with several ranges, gets the whole file.
    fn range(&self, size: u64, tag: &ETag, modified: SystemTime) -> Result<Option<Range<u64>>> {
        let current = [IfRange::etag(tag.clone()), IfRange::date(modified)];
        let is_stale = self.headers.contains_key(IF_RANGE)
            && !self.headers.typed_get().is_some_and(|known| current.contains(&known));
        let asked =
            self.headers.get(RANGE).filter(|_| self.method == Method::GET && !is_stale && size > 0);
        let ranges = asked
            .and_then(|asked| parse_range_header(asked.to_str().ok()?).ok())
            .filter(|ranges| ranges.len() == 1);
        match ranges.map(|ranges| ranges.validate(size)) {
            Some(Ok(ranges)) => Ok(ranges.first().map(|range| *range.start()..range.end() + 1)),
            Some(Err(RangeUnsatisfiableError::Unsatisfiable)) => {
                let refusal =
                    Error::new(StatusCode::RANGE_NOT_SATISFIABLE, "The range is outside the file.");
                Err(refusal.with_header(CONTENT_RANGE, format!("bytes */{size}").try_into()?))
            }
            _ => Ok(None),
        }
    }
}

fn media_type(name: &Path) -> Result<HeaderValue> {
    let guess = mime_guess::from_path(name).first_or_octet_stream();
    let charset = if guess.type_() == "text" { "; charset=utf-8" } else { "" };
    Ok(format!("{guess}{charset}").try_into()?)
}

impl Unsent {
    /// The last chunk is withheld if the file was overwritten, so that no client takes two versions for one.
    fn read_chunk(&mut self, most: u64) -> io::Result<Bytes> {
        let length = self.file.limit().min(most);
        let mut chunk = Vec::with_capacity(length as usize);
        if ((&mut self.file).take(length).read_to_end(&mut chunk)? as u64) < length {
            return Err(io::Error::new(
                ErrorKind::UnexpectedEof,
                "the file shrank while it was being sent",
            ));
        }
        if self.file.limit() == 0 && !self.content.is_in(self.file.get_mut())? {
            return Err(io::Error::other("the file was overwritten while it was being sent"));
        }
        Ok(chunk.into())
    }
}

/// Reads a chunk only when one is asked for, so that a stalled client holds no thread.
struct Chunks {
    tasks: Tasks,
    budget: Budget,
    unsent: Unsent,
    _descriptor: Arc<Reservation>,
}

impl Chunks {
    async fn next(mut self) -> Result<Option<(Bytes, Self)>> {
        if self.unsent.file.limit() == 0 {
            return Ok(None);
        }
        let (tasks, budget) = (self.tasks.clone(), self.budget.clone());
        // Reserve the memory before waiting, so that downloads which begin at once see each other's use in
        // `chunk_size`.
        let portion = budget.chunk_size();
        let _memory = budget.reserve_memory(portion);
        // Read in a task, so that the `turn_to_read` permit is released even if the body is no longer polled.
        let reading = self.tasks.clone().spawn(async move {
            let _turn = budget.turn_to_read().await;
            let read = move || Ok(Some((self.unsent.read_chunk(portion as u64)?, self)));
            tasks.spawn_blocking(read).await?
        });
        reading.await?
    }
}
