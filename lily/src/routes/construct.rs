//! Turns a table whose checks have passed into a [`Pipeline`].

use std::sync::Arc;

use super::RouteTable;
use super::table::{Chain, Injected, Maker, PolicyEntry, RouteEntry, Target};
use crate::container::{Activity, Instance, Instances, Link, StartPlan};
use crate::error::BuildError;
use crate::pipeline::{MountKind, Pipeline, Route, Step, completing_scope};
use crate::runtime::time::Timeline;
use crate::settings::Settings;
use crate::telemetry::Telemetry;
use crate::web::request::Endpoint;

impl RouteTable {
    /// Constructs the guards and middleware and then the controllers. The singletons of `plan` must have started.
    /// The second pipeline is the admin listener's, and shares the first one's limits.
    pub(crate) async fn construct(
        self,
        instances: &Arc<Instances>,
        plan: &StartPlan,
        settings: &Settings,
        timeline: Arc<Timeline>,
        telemetry: Option<Arc<Telemetry>>,
    ) -> Result<(Pipeline, Option<Pipeline>), BuildError> {
        for policy in &self.policies {
            policy.step(instances).await?;
        }
        for controller in &self.controllers {
            controller.instance(instances).await?;
        }
        let mut endpoint =
            Endpoint { prefix: self.prefix.into(), ..Endpoint::new(settings, instances) };
        let activity = Activity::new(endpoint.label.clone(), [], self.unmatched.links());
        endpoint.activity = instances.activities.add(activity);
        let unmatched = Route {
            endpoint: Arc::new(endpoint),
            steps: self.unmatched.steps(instances, plan.completes_scopes).await?,
            cors: self.unmatched.cors,
            action: None,
            timeout: settings.request.timeout,
            on_disconnect: None,
            is_health_check: false,
            accepts_deadline: settings.request.accept_deadline,
            conventions: None,
            reshape: self.reshape,
        };
        let (mut routes, mut admin_routes) = (Vec::new(), Vec::new());
        for entry in self.routes {
            let side = if entry.is_admin { &mut admin_routes } else { &mut routes };
            side.push(entry.construct(&unmatched, plan.completes_scopes).await?);
        }
        let pipeline = |router, routes| Pipeline {
            router,
            routes,
            load: Arc::clone(&unmatched.endpoint.load),
            unmatched: unmatched.clone(),
            timeline: Arc::clone(&timeline),
            cooperation: settings.request.cooperation,
            telemetry: telemetry.clone(),
            finished: 0.into(),
            cancelled: 0.into(),
        };
        Ok((
            pipeline(self.router, routes),
            self.admin_router.map(|router| pipeline(router, admin_routes)),
        ))
    }
}

impl RouteEntry {
    /// Constructs the route. App-wide values are copied from `unmatched`, the route of requests that match nothing.
    async fn construct(
        self,
        unmatched: &Route,
        completes_scopes: bool,
    ) -> Result<Route, BuildError> {
        let (mut endpoint, instances) =
            (Endpoint::clone(&unmatched.endpoint), &unmatched.endpoint.instances);
        let (action, own_links) = match &self.target {
            Target::Action { controller, call, .. } => {
                ((controller.instance(instances).await?, *call), &controller.recipe.links[..])
            }
            Target::Handler { handler, .. } => (handler.clone(), &[][..]),
        };
        let is_health_check =
            matches!(self.target, Target::Handler { kind: MountKind::HealthCheck, .. });
        // The readiness route calls every singleton's `check`, so a health route counts as using all services.
        let checked = 0..if is_health_check { instances.graph.nodes.len() } else { 0 };
        let links = self.chain.links().chain([own_links, &self.needs]);
        endpoint.label = format!("{} {}", self.info.method, self.info.path);
        endpoint.activity =
            instances.activities.add(Activity::new(endpoint.label.clone(), checked, links));
        (endpoint.template, endpoint.needs) = (Some(self.info.path), self.needs);
        if let Some(limit) = self.body_limit {
            (endpoint.body_limit, endpoint.upload_limit) =
                (limit.try_into().unwrap_or(usize::MAX), limit);
        }
        let steps = self.chain.steps(instances, completes_scopes).await?;
        Ok(Route {
            endpoint: Arc::new(endpoint),
            cors: self.chain.cors,
            steps,
            action: Some(action),
            timeout: self.info.timeout,
            on_disconnect: self.on_disconnect,
            is_health_check,
            // Probes share one run of the checks, which no caller may cut short for the others.
            accepts_deadline: unmatched.accepts_deadline && !is_health_check,
            conventions: match self.target {
                Target::Handler { conventions, .. } => conventions,
                Target::Action { .. } => None,
            },
            reshape: unmatched.reshape.clone(),
        })
    }
}

impl Chain {
    /// The dependencies of the chain's guards, middleware and CORS policy.
    fn links(&self) -> impl Iterator<Item = &[Link]> {
        let policies = self.policies.iter().filter_map(|policy| Some(&policy.recipe()?.links[..]));
        policies.chain(self.cors.iter().map(|cors| cors.links()))
    }

    async fn steps(
        &self,
        instances: &Arc<Instances>,
        completes_scopes: bool,
    ) -> Result<Box<[Step]>, BuildError> {
        let mut steps = Vec::from_iter(self.cors.clone().map(Step::Cors));
        for policy in &self.policies {
            steps.push(policy.step(instances).await?);
        }
        Ok(if completes_scopes { completing_scope(steps) } else { steps }.into())
    }
}

impl PolicyEntry {
    /// Returns the guard or middleware as a pipeline step, constructing it on the first call.
    async fn step(&self, instances: &Arc<Instances>) -> Result<Step, BuildError> {
        match &self.maker {
            Maker::Injected(injected, step) => injected.instance(instances).await.map(step),
            Maker::Value(value) => self
                .evaluate(value)
                .cloned()
                .map_err(|message| BuildError::at(self.location, message)),
        }
    }
}

impl Injected {
    /// Returns the shared instance, constructing it on the first call.
    async fn instance(&self, instances: &Arc<Instances>) -> Result<Instance, BuildError> {
        if let Some(instance) = self.instance.get() {
            return Ok(Arc::clone(instance));
        }
        let instance = instances.start_consumer(&self.recipe).await?;
        Ok(Arc::clone(self.instance.get_or_init(|| instance)))
    }
}
