//! `Endpoint`: the limits, settings and services of a route, as its requests reach them.

use std::sync::Arc;

use ipnet::IpNet;

use crate::container::{Activity, Instances, Link};
use crate::runtime::load::Load;
use crate::settings::Settings;
use crate::support::address::parse_network;
use crate::web::template::Prefix;

/// What a request knows of its app and its route, all resolved at `build()`.
#[derive(Clone)]
pub(crate) struct Endpoint {
    /// For logs and reports: `GET /orders/{id}`.
    pub(crate) label: String,
    pub(crate) template: Option<&'static str>,
    pub(crate) prefix: Arc<Prefix>,
    pub(crate) body_limit: usize,
    pub(crate) upload_limit: u64,
    /// What the route's extractors and guards declared.
    pub(crate) needs: Vec<Link>,
    /// Counts the route's running requests, so that shutdown does not dispose a service that they can still reach.
    pub(crate) activity: Arc<Activity>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) trusted_proxies: Arc<[IpNet]>,
    pub(crate) instances: Arc<Instances>,
    pub(crate) load: Arc<Load>,
}

impl Endpoint {
    /// The endpoint of the requests that match no route. Each route gets a copy, with its own limits and needs.
    pub(crate) fn new(settings: &Settings, instances: &Arc<Instances>) -> Self {
        let proxies = settings.server.trusted_proxies.iter();
        Self {
            label: "(no route)".to_owned(),
            template: None,
            prefix: Arc::default(),
            body_limit: settings.request.body_limit,
            upload_limit: settings.request.upload_limit,
            needs: Vec::new(),
            activity: Arc::default(),
            settings: Arc::new(settings.clone()),
            trusted_proxies: proxies.filter_map(|proxy| parse_network(proxy)).collect(),
            instances: Arc::clone(instances),
            load: Load::new(&settings.server),
        }
    }
}
