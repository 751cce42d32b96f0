//! Turns a plan into a [`Pipeline`], once the checks have passed.

use std::collections::HashMap;
use std::sync::Arc;

use super::plan::{AppPolicies, MountKind, Plan, PlannedPolicy, PlannedRoute, Target};
use super::route::{Route, Step};
use super::router::{Router, check_plain};
use super::{Pipeline, RouteInfo};
use crate::container::{Consumer, Store};
use crate::error::{BuildError, Mistakes};
use crate::runtime::load::Load;
use crate::runtime::time::Timeline;
use crate::settings::Settings;
use crate::support::address::parse_network;
use crate::web::request::Endpoint;

/// A pipeline of which nothing is constructed yet.
pub(crate) struct Blueprint {
    pub(super) plan: Plan,
    router: Router,
}

impl Blueprint {
    pub(crate) fn new(
        store: &Store,
        group: Option<&str>,
        app: AppPolicies,
        settings: &Settings,
        mistakes: &mut Mistakes,
    ) -> Self {
        let plan = Plan::new(store, group, app, settings, mistakes);
        let mut router = Router::default();
        for (index, route) in plan.routes.iter().enumerate() {
            match route.target {
                Target::Action { .. } => router.add_action(&plan.infos, index, mistakes),
                Target::Mount { kind, .. } if kind.is_one_route() => {
                    check_plain(&plan.infos[index], mistakes);
                    router.add_action(&plan.infos, index, mistakes)
                }
                Target::Mount { kind, .. } => {
                    router.add_mount(&plan.infos[index], index, kind, mistakes)
                }
                Target::None => {}
            }
        }
        Self { plan, router }
    }

    /// Everything here that needs services.
    pub(crate) fn consumers(&self) -> Vec<Consumer<'_>> {
        let Plan { controllers, policies, cors, infos, routes, .. } = &self.plan;
        let recipes = controllers.iter().chain(policies.iter().filter_map(PlannedPolicy::recipe));
        let long_lived =
            recipes.map(|recipe| (recipe.component.key.to_string(), &recipe.links[..], false));
        let cors = cors.iter().map(|cors| ("Cors".to_owned(), cors.links(), false));
        let actions = routes
            .iter()
            .zip(infos)
            .map(|(route, info)| (info.action.clone(), &route.needs[..], true));
        long_lived
            .chain(cors)
            .chain(actions)
            .map(|(name, links, has_scope)| Consumer { name, links, has_scope })
            .collect()
    }

    /// Constructs the controllers and the policies.
    pub(crate) async fn construct(
        self,
        store: &Arc<Store>,
        settings: &Settings,
        timeline: Arc<Timeline>,
    ) -> Result<Pipeline, BuildError> {
        let Plan { controllers, policies, infos, mut routes, reshape, .. } = self.plan;
        let load = Load::new(&settings.server);
        let trusted_proxies: Arc<[_]> = settings
            .server
            .trusted_proxies
            .iter()
            .filter_map(|proxy| parse_network(proxy))
            .collect();
        let shared_settings = Arc::new(settings.clone());
        let endpoint = |route: &mut PlannedRoute, info: Option<&RouteInfo>| {
            let label = info
                .map_or("(no route)".to_owned(), |info| format!("{} {}", info.method, info.path));
            let controller = match route.target {
                Target::Action { controller, .. } => Some(&controllers[controller]),
                Target::Mount { .. } | Target::None => None,
            };
            let recipes =
                route.steps.iter().filter_map(|&step| policies[step].recipe()).chain(controller);
            let links = recipes.map(|recipe| &recipe.links[..]).chain([&route.needs[..]]);
            let body_limit = route.body_limit.map(|limit| limit.try_into().unwrap_or(usize::MAX));
            let links = links.chain(route.cors.iter().map(|cors| cors.links()));
            let is_health_check =
                matches!(route.target, Target::Mount { kind: MountKind::Probe, .. });
            let links: Vec<_> = links.collect();
            Arc::new(Endpoint {
                activity: if is_health_check {
                    store.track_all(label.clone())
                } else {
                    store.track_links(label.clone(), links)
                },
                is_health_check,
                label,
                template: info.map(|info| info.path),
                body_limit: body_limit.unwrap_or(settings.request.body_limit),
                upload_limit: route.body_limit.unwrap_or(settings.request.upload_limit),
                settings: Arc::clone(&shared_settings),
                trusted_proxies: Arc::clone(&trusted_proxies),
                needs: std::mem::take(&mut route.needs),
                store: Arc::clone(store),
                load: Arc::clone(&load),
            })
        };
        let endpoints: Vec<_> = routes
            .iter_mut()
            .enumerate()
            .map(|(index, route)| endpoint(route, infos.get(index)))
            .collect();

        let (mut steps, mut made) = (Vec::new(), HashMap::new());
        for policy in policies {
            steps.push(policy.construct(store, &mut made).await?);
        }
        let mut instances = Vec::new();
        for controller in &controllers {
            instances.push(store.start_consumer(controller).await?);
        }
        let routes =
            routes.into_iter().zip(endpoints).enumerate().map(|(index, (route, endpoint))| {
                let policies = route.steps.iter().map(|&step| steps[step].clone());
                Route {
                    endpoint,
                    steps: route.cors.clone().map(Step::Cors).into_iter().chain(policies).collect(),
                    cors: route.cors,
                    action: match route.target {
                        Target::Action { controller, call, .. } => {
                            Some((Arc::clone(&instances[controller]), call))
                        }
                        Target::Mount { target, .. } => Some(target),
                        Target::None => None,
                    },
                    timeout: infos.get(index).map_or(settings.request.timeout, |info| info.timeout),
                    on_disconnect: route.on_disconnect,
                    reshape: reshape.clone(),
                }
            });
        Ok(Pipeline {
            routes: routes.collect(),
            infos,
            load,
            timeline,
            finished: 0.into(),
            cancelled: 0.into(),
            router: self.router,
            cooperation: settings.request.cooperation,
            observer: None,
        })
    }
}
