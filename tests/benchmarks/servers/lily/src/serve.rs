use lily::prelude::*;
use workload::launch::{Options, announce};

/// Serves what `configure` chooses, on Lily's default settings.
pub async fn serve(configure: impl FnOnce(AppBuilder, Options) -> AppBuilder) -> Result<()> {
    let options = Options::from_command_line();
    let builder = AppBuilder::new(options.address().to_string());
    let builder = match options.tls {
        true => builder.tls(Tls::from_pem_files(
            options.folder.join("cert.pem"),
            options.folder.join("key.pem"),
        )),
        false => builder.tls_disabled(),
    };
    let app = configure(builder, options).build().await?;

    let announcement = async { app.listening().await.map(announce) };
    let (served, announced) = lily::tokio::join!(app.start(), announcement);
    served?;
    announced?;
    Ok(())
}
