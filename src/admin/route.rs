//! The admin API's routes, each with the rule for who may use it. No I/O and no clock.

use http::Method;

use crate::config::{Actor, Role};
use crate::error::{Reason, Refusal};
use crate::transport::method::Allowed;

/// An action can be reached only through its line here, so no route can lack a rule.
macro_rules! routes {
    ($($action:ident: $method:ident $pattern:literal, $role:ident, $reach:ident;)*) => {
        #[derive(Clone, Copy)]
        pub(super) enum Action { $($action),* }

        static ROUTES: &[Route] = &[$(Route {
            action: Action::$action,
            method: Allowed::$method,
            pattern: $pattern,
            least_role: Role::$role,
            reach: Reach::$reach,
        }),*];
    };
}

routes! {
    Token: Get "token", Viewer, Tenant;
    Audit: Get "audit", Viewer, Tenant;
    Usage: Get "usage", Viewer, Tenant;
    Backup: Post "backup", Admin, Gateway;
    Mint: Post "envelopes", Admin, Tenant;
    Keys: Get "keys", Viewer, Tenant;
    CreateKey: Post "keys", Admin, Tenant;
    Key: Get "keys/{id}", Viewer, Tenant;
    GrantToKey: Post "keys/{id}/grant", Operator, Tenant;
    RevokeKey: Post "keys/{id}/revoke", Admin, Tenant;
    Tenants: Get "tenants", Viewer, Tenant;
    Tenant: Get "tenants/{name}", Viewer, Tenant;
    // A ceiling that a team could raise for itself would be none.
    GrantToTenant: Post "tenants/{name}/grant", Operator, Gateway;
    Tickets: Get "tickets", Viewer, Tenant;
    Approve: Post "tickets/{id}/approve", Operator, Tenant;
    Deny: Post "tickets/{id}/deny", Operator, Tenant;
    // An upstream's traffic and spend are those of every tenant.
    Upstreams: Get "upstreams", Viewer, Gateway;
    ResetUpstream: Post "upstreams/{name}/reset", Admin, Gateway;
    ResetService: Post "upstreams/services/{name}/reset", Admin, Gateway;
    Workflows: Get "workflows", Viewer, Tenant;
    Workflow: Get "workflows/{tenant}/{id}", Viewer, Tenant;
    Decisions: Get "workflows/{tenant}/{id}/decisions", Viewer, Tenant;
    Kill: Post "workflows/{tenant}/{id}/kill", Operator, Tenant;
    Grant: Post "workflows/{tenant}/{id}/grant", Operator, Tenant;
}

pub(super) struct Route {
    pub action: Action,
    method: Allowed,
    pattern: &'static str,
    least_role: Role,
    reach: Reach,
}

#[derive(PartialEq, Eq)]
enum Reach {
    /// Its handler keeps a tenant's token to that tenant.
    Tenant,
    /// Only a token with no tenant may use it.
    Gateway,
}

pub(super) enum Found<'a> {
    /// The route, and what stands in the places of its pattern.
    Route(&'static Route, Vec<&'a str>),
    /// The path takes only these methods.
    OtherMethod(Allowed),
    Nothing,
}

/// `path` is decoded, and is what follows the API's prefix.
pub(super) fn find<'a>(method: &Method, path: &'a str) -> Found<'a> {
    let mut found = Found::Nothing;
    for route in ROUTES {
        let Some(names) = route.names_in(path.trim_end_matches('/')) else { continue };
        found = match found {
            _ if route.method.includes(method) => return Found::Route(route, names),
            Found::Nothing => Found::OtherMethod(route.method),
            _ => Found::OtherMethod(Allowed::Listed("GET, HEAD, POST, OPTIONS")),
        };
    }
    found
}

impl Route {
    /// It goes by the route alone, so a refusal says nothing of what exists.
    pub fn check(&self, actor: &Actor) -> Result<(), Refusal> {
        let Actor { name, role, tenant } = actor;
        let cause = match tenant {
            _ if *role < self.least_role => {
                format!(
                    "has the role {}, and this request needs {}",
                    role.as_str(),
                    self.least_role.as_str()
                )
            }
            Some(tenant) if self.reach == Reach::Gateway => {
                format!(
                    "is for tenant `{tenant}` alone, and this request needs a token that has no tenant"
                )
            }
            _ => return Ok(()),
        };
        Err(Refusal::new(Reason::AdminForbidden, format!("The token `{name}` {cause}.")))
    }

    fn names_in<'a>(&self, path: &'a str) -> Option<Vec<&'a str>> {
        let (mut segments, mut names) = (path.split('/'), Vec::new());
        for expected in self.pattern.split('/') {
            match segments.next()? {
                name if expected.starts_with('{') => names.push(name),
                word if word == expected => {}
                _ => return None,
            }
        }
        segments.next().is_none().then_some(names)
    }
}
