//! Where Redis is, as a URL says. No error here quotes the URL, since it may hold a password.

use percent_encoding::percent_decode_str;
use redis::{ConnectionInfo, IntoConnectionInfo as _};

use super::Secret;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RedisTarget {
    /// A plain URL for each server or Sentinel.
    seeds: Vec<Secret>,
    pub layout: RedisLayout,
    /// PEM authorities to trust in place of the system's.
    pub authorities: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RedisLayout {
    /// One server, or a cluster if that server says that it is part of one.
    Direct,
    /// The URL says so, or names several servers.
    Cluster,
    /// The master's URL is `prefix`, the address that a Sentinel gives, and `database`.
    Sentinel { master: String, prefix: Secret, database: String },
}

impl RedisTarget {
    pub fn parse(url: &str, authorities: Option<String>) -> Result<Self, &'static str> {
        const FORM: &str =
            "expected a redis://, rediss://, redis+sentinel:// or rediss+sentinel:// URL";
        let (scheme, rest) = url.trim().split_once("://").ok_or(FORM)?;
        let (scheme, mode) = scheme.split_once('+').unwrap_or((scheme, ""));
        let scheme = match scheme {
            "redis" | "valkey" if mode != "unix" => "redis",
            "rediss" | "valkeys" => "rediss",
            _ => {
                return Self {
                    seeds: vec![Secret::new(url.trim().into())],
                    layout: RedisLayout::Direct,
                    authorities,
                }
                .checked(FORM);
            }
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, rest) = rest.split_at(rest.rfind('@').map_or(0, |at| at + 1));
        let (hosts, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let seeds = |login: &str, port: u16, path: &str| {
            let seed = |host: &str| {
                let has_port = host.rsplit_once(':').is_some_and(|(_, port)| !port.ends_with(']'));
                let port = if has_port { String::new() } else { format!(":{port}") };
                Secret::new(format!("{scheme}://{login}{}{port}{path}", host.trim()))
            };
            hosts.split(',').map(seed).collect()
        };

        let (seeds, layout) = match mode {
            "" if !hosts.contains(',') => (seeds(login, 6379, path), RedisLayout::Direct),
            "" | "cluster" => (seeds(login, 6379, path), RedisLayout::Cluster),
            "sentinel" => {
                let mut segments = path.split('/').filter(|segment| !segment.is_empty());
                let master = segments
                    .next()
                    .ok_or("a Sentinel URL ends in the master's name, such as /mymaster")?;
                let option = |name| query.split('&').find_map(|pair| pair.strip_prefix(name));
                let own_login = option("sentinel_password=").map(|password| {
                    format!("{}:{password}@", option("sentinel_username=").unwrap_or_default())
                });
                let layout = RedisLayout::Sentinel {
                    master: percent_decode_str(master).decode_utf8_lossy().into(),
                    prefix: Secret::new(format!("{scheme}://{login}")),
                    database: segments.next().unwrap_or("0").into(),
                };
                (seeds(&own_login.unwrap_or_default(), 26379, ""), layout)
            }
            _ => return Err(FORM),
        };
        Self { seeds, layout, authorities }.checked(FORM)
    }

    pub fn seeds(&self) -> impl Iterator<Item = ConnectionInfo> {
        self.seeds.iter().filter_map(|url| url.expose().into_connection_info().ok())
    }

    fn checked(self, error: &'static str) -> Result<Self, &'static str> {
        if self.seeds().count() == self.seeds.len() { Ok(self) } else { Err(error) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(url: &str) -> Vec<String> {
        RedisTarget::parse(url, None).unwrap().seeds().map(|seed| seed.addr().to_string()).collect()
    }

    #[test]
    fn each_host_gets_its_layouts_port() {
        assert_eq!(addresses("rediss://user:p%40ss@one/2"), ["one:6379"]);
        assert_eq!(addresses("redis+cluster://a:7000, b"), ["a:7000", "b:6379"]);
        assert_eq!(
            addresses("redis+sentinel://:pw@a,b:5000/main/1?sentinel_password=x"),
            ["a:26379", "b:5000"]
        );
    }

    #[test]
    fn what_is_not_a_redis_url_is_refused() {
        for url in [
            "",
            "host:6379",
            "http://host",
            "redis+sentinel://host",
            "redis://host:port",
            "redis+other://host",
        ] {
            assert!(RedisTarget::parse(url, None).is_err(), "{url}");
        }
    }
}
