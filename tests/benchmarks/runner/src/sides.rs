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
    /// With a timeout and panic catching, which Lily always has.
    Equipped,
}

pub const SIDES: &[Side] = &[
    Side { name: "lily", framework: "lily", kind: Kind::Lily },
    Side { name: "hyper", framework: "hyper", kind: Kind::ByHand },
    Side { name: "axum-bare", framework: "axum", kind: Kind::Bare },
    Side { name: "axum-equipped", framework: "axum", kind: Kind::Equipped },
    Side { name: "actix-web-bare", framework: "actix-web", kind: Kind::Bare },
    Side { name: "actix-web-equipped", framework: "actix-web", kind: Kind::Equipped },
    Side { name: "xitca-web-bare", framework: "xitca-web", kind: Kind::Bare },
    Side { name: "xitca-web-equipped", framework: "xitca-web", kind: Kind::Equipped },
    Side { name: "ntex-bare", framework: "ntex", kind: Kind::Bare },
    Side { name: "ntex-equipped", framework: "ntex", kind: Kind::Equipped },
    Side { name: "reqwest", framework: "reqwest", kind: Kind::Bare },
];

impl Side {
    pub fn serves(&self, workload: &Workload) -> bool {
        match self.framework {
            "reqwest" => workload.app == "upstream",
            other if workload.app == "upstream" => other == "lily",
            "hyper" => {
                matches!(workload.app, "json" | "api" | "bodies")
                    && !matches!(workload.load, Load::Events | Load::Messages)
                    && !["/files", "/slow"]
                        .iter()
                        .any(|path| workload.measured.request.target.starts_with(path))
            }
            // Its levels of compression cannot be set to Lily's.
            "actix-web" => {
                !matches!(workload.app, "database" | "sqlx" | "logged" | "traced" | "scripts")
                    && workload.name != "gzip"
            }
            "xitca-web" | "ntex" => {
                matches!(
                    workload.app,
                    "json"
                        | "api"
                        | "jwt"
                        | "rs256"
                        | "es256"
                        | "service-sqlx"
                        | "service-deadpool"
                ) && !matches!(workload.load, Load::H2load { .. })
            }
            _ => true,
        }
    }

    /// ntex's io_uring hangs under callgrind.
    pub fn can_be_counted(&self) -> bool {
        self.framework != "ntex"
    }

    pub fn app(&self, workload: &Workload) -> &'static str {
        if self.framework == "reqwest" { "reqwest" } else { workload.app }
    }

    pub fn binary(&self, workload: &Workload) -> String {
        match (self.framework, workload.app) {
            ("lily", "routes") => "lily-routes-server".to_owned(),
            ("reqwest", _) => "lily-server".to_owned(),
            ("ntex", _) if workload.needs_postgres() => "ntex-tokio-server".to_owned(),
            (framework, _) => format!("{framework}-server"),
        }
    }
}
