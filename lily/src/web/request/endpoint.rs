use std::sync::Arc;

use ipnet::IpNet;

use crate::container::{Activity, Link, Store};
use crate::error::Result;
use crate::runtime::load::{Load, Shortage};
use crate::settings::Settings;

/// What a request knows of its route, all resolved at `build()`.
pub(crate) struct Endpoint {
    /// For logs and reports: `GET /orders/{id}`.
    pub(crate) label: String,
    pub(crate) template: Option<&'static str>,
    /// A health route, which answers also under overload and stays out of the telemetry.
    pub(crate) is_health_check: bool,
    pub(crate) body_limit: usize,
    pub(crate) upload_limit: u64,
    pub(crate) settings: Arc<Settings>,
    pub(crate) trusted_proxies: Arc<[IpNet]>,
    /// What the action's extractors declared.
    pub(crate) needs: Vec<Link>,
    pub(crate) store: Arc<Store>,
    pub(crate) activity: Arc<Activity>,
    pub(crate) load: Arc<Load>,
}

/// One request's share of the [`Load`], given back when it ends or is dropped.
pub(crate) struct Admission {
    pub(crate) endpoint: Arc<Endpoint>,
    pub(crate) is_over_capacity: bool,
    is_in_flight: bool,
    buffered: usize,
}

impl Admission {
    pub(super) fn vacant(endpoint: &Arc<Endpoint>) -> Self {
        Self {
            endpoint: Arc::clone(endpoint),
            is_in_flight: false,
            is_over_capacity: false,
            buffered: 0,
        }
    }

    #[inline]
    pub(crate) fn begin(&mut self, endpoint: &Arc<Endpoint>) {
        if !Arc::ptr_eq(&self.endpoint, endpoint) {
            self.endpoint = Arc::clone(endpoint);
        }
        self.is_over_capacity = !endpoint.load.enter();
        endpoint.activity.running.enter();
        self.is_in_flight = true;
    }

    #[inline]
    pub(super) fn end(&mut self) {
        if std::mem::take(&mut self.is_in_flight) {
            self.release_buffer();
            if self.is_over_capacity {
                self.endpoint.load.placeless.leave();
            }
            // In this order, so that no route still counts once the app is seen to be idle.
            self.endpoint.activity.running.leave();
            self.endpoint.load.in_flight.leave();
        }
    }

    /// Counts `bytes` more of this request's body against the budget, and tells whether they fit.
    pub(super) fn buffer(&mut self, bytes: usize) -> bool {
        self.buffered += bytes;
        self.endpoint.load.memory.take(bytes)
    }

    /// For `more` bytes that did not fit, of a body of `length`: fails unless room can be made.
    pub(super) async fn find_room(&mut self, more: usize, length: usize) -> Result<()> {
        let load = Arc::clone(&self.endpoint.load);
        if load.makes_room_for_body(length) {
            return Ok(());
        }
        self.give_back(more);
        load.let_stalls_show().await;
        if self.buffer(more) || load.makes_room_for_body(length) {
            Ok(())
        } else {
            Err(load.refuse(Shortage::Memory))
        }
    }

    pub(super) fn give_back(&mut self, bytes: usize) {
        self.buffered -= bytes;
        self.endpoint.load.memory.give_back(bytes);
    }

    pub(super) fn release_buffer(&mut self) {
        if self.buffered > 0 {
            self.endpoint.load.memory.give_back(std::mem::take(&mut self.buffered));
        }
    }
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.end();
    }
}
