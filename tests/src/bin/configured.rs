//! Prints the table that its argument names, as its type has read it.

use std::collections::BTreeMap;
use std::time::Duration;

use lily::prelude::*;
use lily_tests::nested::Catalogue;
use serde::{Deserialize, Serialize};

#[config("catalogue")]
#[derive(Deserialize, Serialize)]
struct CatalogueConfig(Catalogue);

#[config("shop")]
#[validated]
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ShopConfig {
    admins: Vec<String>,
    motto: String,
    #[garde(range(max = 9000))]
    port: u16,
    workers: Option<u8>,
    backend: Option<Backend>,
    upstream: Option<url::Url>,
    #[serde(flatten)]
    tuning: Tuning,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Tuning {
    idle_time: Option<Duration>,
}

#[derive(Debug, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
#[expect(dead_code, reason = "it is only printed")]
enum Backend {
    Remote { timeout: Duration, pin: String },
}

#[config("depot")]
#[validated]
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct DepotConfig {
    #[garde(length(min = 2))]
    name: Option<String>,
    separator: String,
    password: Option<String>,
    open: bool,
    db: Database,
    rates: BTreeMap<String, u32>,
    cache: Option<Cache>,
    #[serde(flatten)]
    spare: Database,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Database {
    url: Option<url::Url>,
    pool: Option<u32>,
    ttl: Option<Duration>,
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
#[expect(dead_code, reason = "it is only printed")]
enum Cache {
    Off,
    Ttl(Duration),
    Lru { size: u32 },
}

#[config("vault")]
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
#[expect(dead_code, reason = "it is only printed")]
struct VaultConfig {
    url: String,
    pin: Option<u16>,
    ca: Option<String>,
    ca_file: Option<String>,
}

#[service(group = "vault")]
struct Vault(Arc<VaultConfig>);

#[config("shopper")]
#[derive(Deserialize)]
struct ShopperConfig {}

#[service(group = "catalogue")]
struct Printed(Arc<CatalogueConfig>);

#[service(group = "shop")]
struct Shop(Arc<ShopConfig>, Arc<lily::Settings>);

#[service(group = "depot")]
struct Depot(Arc<DepotConfig>);

#[lily::main]
async fn main() -> Result<()> {
    let group = std::env::args().nth(1).unwrap_or_default();
    let log = tracing_subscriber::fmt().with_ansi(false).with_writer(std::io::stderr).finish();
    lily::tracing::subscriber::set_global_default(log)?;
    let container = Container::builder().group(&group).build().await?;
    if group == "shop" {
        let Shop(shop, settings) = &*container.get::<Shop>()?;
        println!("{shop:?} {:?} {:?}", settings.request.timeout, settings.log.access);
    } else if group == "vault" {
        println!("{:?}", container.get::<Vault>()?.0);
    } else if group == "depot" {
        println!("{:?}", container.get::<Depot>()?.0);
    } else {
        println!("{}", serde_json::to_string(&*container.get::<Printed>()?.0)?);
    }
    container.close().await?;
    Ok(())
}
