//! A typed multipart form, whose files wait in temporary storage.

mod file;
mod folder;

use std::ops::{Deref, DerefMut};

use http::StatusCode;
use http::header::CONTENT_DISPOSITION;
use lily::{
    Error, Form, FromRequest, Multipart, Needs, OptionalFromRequest, Part, Request, Result,
    Service, Wrapper,
};
use serde::de::DeserializeOwned;

use self::file::Received;
pub use self::file::UploadedFile;
use self::folder::UploadFolder;
use crate::support::syntax::shorten;

/// A `multipart/form-data` body as a `T`. Its text fields are read as those of a [`Form`] are, and its files are the
/// fields of the type [`UploadedFile`], alone or in an `Option` or a `Vec`.
///
/// The files go to a private folder in the system's temporary one, which the request's cleanup removes. The whole body
/// must fit `request.upload_limit`, and its text `request.body_limit`. A file for which `T` has no field gets 422.
///
/// ```
/// use lily::prelude::*;
///
/// #[derive(serde::Deserialize)]
/// struct Album {
///     title: String,
///     photos: Vec<UploadedFile>,
/// }
///
/// async fn add(MultipartForm(album): MultipartForm<Album>) -> String {
///     format!("{}: {} bytes", album.title, album.photos.iter().map(UploadedFile::size).sum::<u64>())
/// }
/// ```
#[derive(Clone, Debug)]
pub struct MultipartForm<T>(pub T);

#[diagnostic::do_not_recommend]
impl<T: DeserializeOwned + Send> FromRequest for MultipartForm<T> {
    const TAKES_BODY: bool = true;
    const RUNS_RULES: bool = true;

    fn declare(needs: &mut Needs) {
        Service::<UploadFolder>::declare(needs);
    }

    async fn from_request(request: &mut Request) -> Result<Self> {
        let mut form = Multipart::from_request(request).await?;
        let folder = Service::into_arc(Service::<UploadFolder>::from_request(request).await?);
        let (mut fields, mut received) = (Vec::new(), Received::new());
        while let Some(part) = form.next_part().await? {
            let name = part
                .name()
                .ok_or_else(|| Error::bad_request("A part of the form has no name."))?
                .to_owned();
            if !is_file(&part) {
                fields.push((name, part.text().await?));
                continue;
            }
            let file = folder.store(part, request).await?;
            // A browser sends this for a file input that was left empty.
            if file.size() > 0 || file.file_name().is_some() {
                fields.push((name.clone(), received.add(name, file)));
            }
        }
        let (parsed, unclaimed) = received
            .offer_to(|| Form::<T>::from_fields(&fields, request.settings().request.max_fields));
        match (parsed?, unclaimed) {
            (Form(value), None) => Ok(Self(value)),
            // A text field would otherwise get the file's placeholder as its value.
            (_, Some(name)) => {
                Err(Error::new(StatusCode::UNPROCESSABLE_ENTITY, "The form is wrong.")
                    .with_field(shorten(&name), "is a file, which the form does not take here"))
            }
        }
    }
}

/// Whether the part has a `filename` parameter, though perhaps one that is empty or is only a path.
fn is_file(part: &Part<'_>) -> bool {
    let disposition =
        part.headers().get(CONTENT_DISPOSITION).map(|value| value.as_bytes().to_ascii_lowercase());
    let has_parameter = |header: Vec<u8>| {
        header
            .split(|byte| *byte == b';')
            .any(|parameter| parameter.trim_ascii().starts_with(b"filename="))
    };
    part.file_name().is_some() || disposition.is_some_and(has_parameter)
}

impl<T: DeserializeOwned + Send> OptionalFromRequest for MultipartForm<T> {
    fn is_present(request: &Request) -> bool {
        request.has_body()
    }
}

impl<T> Wrapper for MultipartForm<T> {
    type Content = T;

    const IS_PARSED: bool = true;

    fn content(&self) -> Option<&T> {
        Some(&self.0)
    }
}

impl<T> Deref for MultipartForm<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for MultipartForm<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

#[cfg(feature = "openapi")]
impl<T: schemars::JsonSchema> lily::openapi::Input for MultipartForm<T> {
    fn describe(operation: &mut lily::openapi::Operation<'_>) {
        <Multipart as lily::openapi::Input>::describe(operation);
        let schema = operation.input_schema::<T>();
        operation.body("multipart/form-data", schema);
    }
}
