//! What Lily knows of the database drivers' errors.

use std::error::Error;

/// The refusal for an error that only a client's text can cause.
#[cfg_attr(not(feature = "postgres"), expect(unused_variables))]
pub(super) fn describe(error: &(dyn Error + 'static)) -> Option<super::Error> {
    #[cfg(feature = "postgres")]
    if let Some(error) = error.downcast_ref::<tokio_postgres::error::DbError>()
        && *error.code() == tokio_postgres::error::SqlState::CHARACTER_NOT_IN_REPERTOIRE
    {
        return Some(super::Error::bad_request(
            "Some text holds a NUL character, which cannot be stored.",
        ));
    }
    None
}

/// An error's text for the log. A database's error can quote the row at fault, which is left out.
pub(super) fn without_data(error: &(dyn Error + 'static)) -> String {
    #[cfg(feature = "postgres")]
    if let Some(error) = error.downcast_ref::<tokio_postgres::error::DbError>() {
        return format!("{} {}: {}", error.severity(), error.code().code(), error.message());
    }
    #[cfg(feature = "mongodb")]
    if let Some(error) = error.downcast_ref::<mongodb::error::Error>() {
        use mongodb::error::{ErrorKind, WriteFailure};
        return match &*error.kind {
            ErrorKind::Command(error) => {
                format!("MongoDB error {} {}", error.code, error.code_name)
            }
            ErrorKind::Write(WriteFailure::WriteError(error)) => {
                format!("MongoDB write error {}", error.code)
            }
            ErrorKind::InsertMany(_) | ErrorKind::BulkWrite(_) => {
                "some MongoDB writes failed".to_owned()
            }
            kind => kind.to_string(),
        };
    }
    error.to_string()
}
