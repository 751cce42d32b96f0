//! The admin listener: a second address on the same services, for what only operators may reach.

use std::net::SocketAddr;

use http::{Method, Uri};

use super::{App, AppBuilder, StartError};
use crate::error::Location;
use crate::pipeline::{Handler, RouteInfo};
use crate::routes::{Mount, Side};

impl AppBuilder {
    /// Also listens on `address`, as `server.admin_address` does. The health routes and the OpenAPI document move there
    /// from the main address.
    pub fn admin_address(self, address: impl Into<String>) -> Self {
        let address = address.into();
        self.settings(|settings| settings.server.admin_address = address)
    }

    /// Also builds this group, and serves its controllers on the admin address alone, without the app's prefix. The app's
    /// guards and middleware apply to them. The build fails if there is no admin address.
    #[track_caller]
    pub fn admin_group(mut self, group: impl Into<String>) -> Self {
        let group = group.into();
        self.services = self.services.admin_group(group.clone());
        self.routes.admin_group = Some((group, Location::here()));
        self
    }

    /// Like [`handler`](Self::handler), on the admin address alone. The build fails if there is none.
    #[track_caller]
    pub fn admin_handler(mut self, path: &'static str, handler: impl Handler) -> Self {
        self.routes.mounts.push(Mount::new(path, Location::here(), handler).on(Side::Admin));
        self
    }

    /// Like [`handler`](Self::handler), on the admin address if there is one, as the health routes are.
    #[track_caller]
    pub fn operator_handler(mut self, path: &'static str, handler: impl Handler) -> Self {
        self.routes.mounts.push(Mount::new(path, Location::here(), handler).on(Side::AdminIfAny));
        self
    }
}

impl App {
    /// Like [`listening`](Self::listening), for the admin listener.
    ///
    /// # Errors
    /// As for `listening`. The error is [`StartError::NoAddress`] if there is no admin listener on a port.
    ///
    /// # Cancel safety
    /// Cancel safe. Dropping the future does not affect the app.
    pub async fn admin_listening(&self) -> Result<SocketAddr, StartError> {
        match self.listening().await {
            Ok(_) | Err(StartError::NoAddress) => {
                self.0.control.admin_address.get().copied().ok_or(StartError::NoAddress)
            }
            Err(error) => Err(error),
        }
    }

    /// Every route of the admin listener.
    pub fn admin_routes(&self) -> &[RouteInfo] {
        self.0.control.admin.as_ref().map_or(&[], |admin| admin.pipeline.router.routes())
    }

    /// The route that a request to the admin listener would take.
    pub fn admin_route_for(&self, method: &Method, target: &Uri) -> Option<&RouteInfo> {
        self.0.control.admin.as_ref()?.pipeline.find(method, target)
    }
}
