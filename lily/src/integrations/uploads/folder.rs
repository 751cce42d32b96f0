//! The temporary folder of one request's files.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use lily::{CleanupCancellation, Part, Request, Result, ServiceTrait};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;

use super::UploadedFile;
use crate::support::sync::lock;

/// It is a scoped service, so that the request's cleanup removes it, after the response and every helper task.
#[lily::service(scoped, library)]
pub(super) struct UploadFolder {
    #[init]
    folder: Mutex<Option<TempDir>>,
}

impl UploadFolder {
    pub(super) async fn store(
        self: &Arc<Self>,
        mut part: Part<'_>,
        request: &mut Request,
    ) -> Result<UploadedFile> {
        let _descriptor = request.budget().reserve_descriptor().await?;
        // As a helper of the request, so that no file appears after the cleanup.
        let folder = Arc::clone(self);
        let (file, path) = request.tasks().spawn_blocking(move || folder.create_file()).await??;
        let (mut file, mut size) = (tokio::fs::File::from_std(file), 0);
        while let Some(chunk) = part.chunk().await? {
            file.write_all(&chunk).await?;
            size += chunk.len() as u64;
        }
        file.flush().await?;
        let (file_name, content_type) =
            (part.file_name().map(str::to_owned), part.content_type().map(str::to_owned));
        Ok(UploadedFile { path, file_name, content_type, size })
    }

    fn create_file(&self) -> io::Result<(File, PathBuf)> {
        let mut folder = lock(&self.folder);
        let folder = match &mut *folder {
            Some(folder) => folder,
            empty => empty.insert(private_folder()?),
        };
        Ok(tempfile::NamedTempFile::new_in(folder)?.keep()?)
    }
}

fn private_folder() -> io::Result<TempDir> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
    builder.prefix("lily-upload-").tempdir()
}

impl ServiceTrait for UploadFolder {
    async fn dispose(&self, _: CleanupCancellation) -> Result<()> {
        let Some(folder) = lock(&self.folder).take() else { return Ok(()) };
        Ok(tokio::task::spawn_blocking(|| folder.close()).await??)
    }
}
