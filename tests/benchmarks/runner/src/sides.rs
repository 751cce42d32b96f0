//! The servers that are compared.

use crate::load::Load;
use crate::workloads::Workload;

pub struct Side {
    pub name: &'static str,
    pub framework: &'static str,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Lily,
    ByHand,
    Bare,
    /// With a timeout, panic catching and a trace layer.
    Equipped,
}

pub const SIDES: &[Side] = &[
    Side { name: "lily", framework: "lily", kind: Kind::Lily },
    Side { name: "hyper", framework: "hyper", kind: Kind::ByHand },
    Side { name: "axum-bare", framework: "axum", kind: Kind::Bare },
    Side { name: "axum-equipped", framework: "axum", kind: Kind::Equipped },
    Side { name: "actix-web-bare", framework: "actix-web", kind: Kind::Bare },
    Side { name: "actix-web-equipped", framework: "actix-web", kind: Kind::Equipped },
];

impl Side {
    pub fn serves(&self, workload: &Workload) -> bool {
        match self.framework {
            other if matches!(workload.app, "upstream" | "reqwest") => other == "lily",
            "hyper" => {
                matches!(workload.app, "json" | "api" | "bodies")
                    && !matches!(workload.load, Load::Events | Load::Messages)
                    && !["/files", "/slow"]
                        .iter()
                        .any(|path| workload.measured.request.target.starts_with(path))
            }
            "actix-web" => !matches!(workload.app, "database" | "sqlx" | "logged" | "traced"),
            _ => true,
        }
    }

    pub fn binary(&self, workload: &Workload) -> String {
        match (self.framework, workload.app) {
            ("lily", "routes") => "lily-routes-server".to_owned(),
            (framework, _) => format!("{framework}-server"),
        }
    }
}
