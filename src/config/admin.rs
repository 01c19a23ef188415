//! Who may use the admin port.

use std::path::PathBuf;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Secret;
use super::error::Problem;
use super::file::TlsTable;
use super::sources::{Lookup, Sources};
use super::spanned::Spanned;
use crate::envelope::is_name;

/// Each role may do all that those before it may.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Operator,
    Admin,
}

/// Whoever holds an admin token.
#[derive(Debug, Serialize)]
pub struct Actor {
    pub name: String,
    pub role: Role,
    /// The only tenant that it may see.
    pub tenant: Option<String>,
}

pub struct NamedToken {
    pub actor: Arc<Actor>,
    pub token: Secret,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AdminTable {
    /// The variable that holds a token with the role `admin`. By default one is generated in the
    /// state folder.
    token_env: Option<Spanned<String>>,
    /// The file that holds that token.
    token_file: Option<Spanned<PathBuf>>,
    /// Further tokens, each with a name and a role.
    tokens: Vec<TokenTable>,
    /// Serves the admin port over TLS.
    pub tls: Option<TlsTable>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct TokenTable {
    /// The name that the audit log shows.
    name: Spanned<String>,
    /// The variable that holds the token.
    token_env: Option<Spanned<String>>,
    /// The file that holds the token.
    token_file: Option<Spanned<PathBuf>>,
    /// What the token may do.
    role: Role,
    /// The only tenant that the token may see.
    tenant: Option<Spanned<String>>,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        ["viewer", "operator", "admin"][self as usize]
    }
}

impl Actor {
    /// The holder of `[admin]`'s own token, or of the generated one.
    pub fn main() -> Self {
        Self { name: "admin".into(), role: Role::Admin, tenant: None }
    }

    pub fn sees(&self, tenant: &str) -> bool {
        self.tenant.as_ref().is_none_or(|own| own == tenant)
    }
}

impl AdminTable {
    /// `None` if the state folder's generated token is to be used.
    pub fn main_token(
        &self,
        sources: &mut Sources,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Secret>, Problem> {
        Ok(match sources.secret("token", self.token_env.as_ref(), self.token_file.as_ref())? {
            Lookup::Found(token) => {
                if token.expose().len() < SHORTEST {
                    let advice =
                        "the admin token is under 16 bytes; `fuseline keygen` makes a strong one";
                    warnings.push(advice.to_owned());
                }
                Some(token)
            }
            Lookup::NotConfigured => None,
            Lookup::Unset(why) => {
                warnings.push(format!("{why}, so the admin token is the one in the state folder"));
                None
            }
        })
    }

    pub fn has_named_tokens(&self) -> bool {
        !self.tokens.is_empty()
    }

    /// Whether any token is held to one tenant, even if its variable is unset here.
    pub fn has_tenant_tokens(&self) -> bool {
        self.tokens.iter().any(|table| table.tenant.is_some())
    }

    /// A token whose variable is unset is left out, with a warning.
    pub fn named_tokens(
        &self,
        main: Option<&Secret>,
        sources: &mut Sources,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<NamedToken>, Problem> {
        let mut tokens: Vec<NamedToken> = Vec::new();
        for (index, table) in self.tokens.iter().enumerate() {
            let (name, wrong) =
                (table.name.get_ref(), |cause: &str| Problem::at(&table.name, cause));
            if let Some(bad) =
                table.tenant.iter().chain([&table.name]).find(|it| !is_name(it.get_ref()))
            {
                return Err(Problem::at(bad, "a name must be 1 to 200 letters, digits or ._:@-"));
            }
            if self.tokens[..index].iter().any(|it| it.name.get_ref() == name) {
                return Err(wrong("an earlier token has the same `name`"));
            }
            let token = match sources.secret(
                "token",
                table.token_env.as_ref(),
                table.token_file.as_ref(),
            )? {
                Lookup::Found(token) => token,
                Lookup::NotConfigured => {
                    return Err(wrong("an admin token needs `token_env` or `token_file`"));
                }
                Lookup::Unset(why) => {
                    warnings.push(format!("admin token `{name}` is disabled: {why}"));
                    continue;
                }
            };
            if main.into_iter().chain(tokens.iter().map(|it| &it.token)).any(|it| *it == token) {
                return Err(wrong(
                    "another admin token has the same secret, so its role is unclear",
                ));
            }
            if token.expose().len() < SHORTEST {
                warnings.push(format!(
                    "admin token `{name}` is under 16 bytes; `fuseline keygen` makes a strong one"
                ));
            }
            let tenant = table.tenant.as_ref().map(|it| it.get_ref().clone());
            tokens.push(NamedToken {
                actor: Actor { name: name.clone(), role: table.role, tenant }.into(),
                token,
            });
        }
        Ok(tokens)
    }
}

const SHORTEST: usize = 16;
