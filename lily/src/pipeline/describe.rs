use super::Blueprint;
use super::plan::{Plan, PlannedPolicy, Target};
use super::route::Step;
use crate::error::{BuildError, Mistakes};
use crate::openapi::{Document, OpenApi};

impl Blueprint {
    /// The OpenAPI document. Of all the constructors, it runs only the guards' that are given as values.
    pub(crate) fn describe(&mut self, api: &OpenApi) -> Result<String, BuildError> {
        let Plan { policies, traits, infos, routes, .. } = &mut self.plan;
        let mut values = Vec::new();
        for (policy, traits) in policies.iter_mut().zip(&*traits) {
            values.push(match policy {
                PlannedPolicy::Value(value) if traits.describe.is_some() => Some(value.step()?),
                _ => None,
            });
        }
        let (mut document, mut mistakes) = (Document::new(), Mistakes::default());
        for (route, info) in routes.iter().zip(&*infos) {
            let Target::Action { describe, .. } = route.target else { continue };
            document.add((&info.method, info.path, &info.action), |operation| {
                for &step in &route.steps {
                    traits[step].describe.inspect(|describe| describe(operation));
                    if let Some(Step::Guard(guard)) = values[step] {
                        guard.describe(operation);
                    }
                }
                describe.inspect(|describe| describe(operation));
            });
        }
        let text = document.finish(api, &mut mistakes);
        mistakes.check().map(|()| text)
    }
}
