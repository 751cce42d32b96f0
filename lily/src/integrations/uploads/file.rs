//! `UploadedFile`, and how one gets through serde: the form's parser sees a placeholder in its place.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use serde::de::{Deserialize, Deserializer, Error};

/// One file of a [`MultipartForm`](super::MultipartForm). It is on disk until the request has ended, so copy or move
/// what is to be kept.
#[derive(Clone, Debug)]
pub struct UploadedFile {
    pub(super) path: PathBuf,
    pub(super) file_name: Option<String>,
    pub(super) content_type: Option<String>,
    pub(super) size: u64,
}

impl UploadedFile {
    /// Where its content is.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its name, without any folders. The client chose it, so make your own name for storing the file.
    pub fn file_name(&self) -> Option<&str> {
        self.file_name.as_deref()
    }

    /// The media type that the client claims.
    pub fn content_type(&self) -> Option<&str> {
        self.content_type.as_deref()
    }

    /// Its length in bytes.
    pub fn size(&self) -> u64 {
        self.size
    }
}

/// The files of one form.
pub(super) struct Received {
    /// Starts each placeholder, so that no text field is taken for one.
    mark: String,
    files: Vec<Entry>,
}

struct Entry {
    field: String,
    file: UploadedFile,
    is_claimed: bool,
}

thread_local! {
    static OFFERED: RefCell<Option<Received>> = const { RefCell::new(None) };
}

impl Received {
    pub(super) fn new() -> Self {
        Self { mark: format!("file-{:032x}-", fastrand::u128(..)), files: Vec::new() }
    }

    /// Returns the file's placeholder.
    pub(super) fn add(&mut self, field: String, file: UploadedFile) -> String {
        self.files.push(Entry { field, file, is_claimed: false });
        format!("{}{}", self.mark, self.files.len() - 1)
    }

    /// Runs `parse` with these files on offer. Also gives the field of one that nothing has taken.
    pub(super) fn offer_to<T>(self, parse: impl FnOnce() -> T) -> (T, Option<String>) {
        /// Ends the offer also if `parse` panics.
        struct Offer;

        impl Drop for Offer {
            fn drop(&mut self) {
                OFFERED.take();
            }
        }

        OFFERED.set(Some(self));
        let (_offer, parsed) = (Offer, parse());
        let mut files = OFFERED.take().into_iter().flat_map(|received| received.files);
        (parsed, files.find(|entry| !entry.is_claimed).map(|entry| entry.field))
    }

    fn claim(&mut self, placeholder: &str) -> Option<UploadedFile> {
        let entry =
            self.files.get_mut(placeholder.strip_prefix(&self.mark)?.parse::<usize>().ok()?)?;
        entry.is_claimed = true;
        Some(entry.file.clone())
    }
}

/// Succeeds only inside a [`MultipartForm`](super::MultipartForm), so no other input can name a file.
impl<'de> Deserialize<'de> for UploadedFile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let placeholder = String::deserialize(deserializer)?;
        let file = OFFERED.with_borrow_mut(|received| received.as_mut()?.claim(&placeholder));
        file.ok_or_else(|| D::Error::custom("expected a file"))
    }
}

#[cfg(feature = "openapi")]
impl schemars::JsonSchema for UploadedFile {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "UploadedFile".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({ "type": "string", "format": "binary" })
    }
}
