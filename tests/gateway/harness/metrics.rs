//! A scrape of `/metrics`. Names are given without their `fuseline_` prefix.

#[derive(Debug)]
pub struct Metrics {
    samples: Vec<(String, f64)>,
}

impl Metrics {
    pub(super) fn parse(exposition: &str) -> Self {
        let lines = exposition.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
        let samples = lines.map(|line| {
            let (series, value) = line.rsplit_once(' ').unwrap();
            (series.to_owned(), value.parse().unwrap())
        });
        Self { samples: samples.collect() }
    }

    /// The total over the series that have these labels. A counter that has not yet counted is 0.
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        self.matching(name, labels).map(|(_, value)| value).sum()
    }

    /// The value of the one series that has these labels.
    #[track_caller]
    pub fn value(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        match self.matching(name, labels).collect::<Vec<_>>()[..] {
            [(_, value)] => *value,
            _ => panic!("expected one series of {name} with {labels:?} in {self:?}"),
        }
    }

    /// The hash of the config in force.
    pub fn config_hash(&self) -> String {
        let current = self.matching("config_info", &[]).filter(|(_, value)| *value == 1.0);
        match current.collect::<Vec<_>>()[..] {
            [(series, _)] => series.split('"').nth(1).unwrap().to_owned(),
            _ => panic!("expected one current config_info in {self:?}"),
        }
    }

    fn matching(
        &self,
        name: &str,
        labels: &[(&str, &str)],
    ) -> impl Iterator<Item = &(String, f64)> {
        self.samples.iter().filter(move |(series, _)| {
            let mut parts = series.split(['{', ',', '}']);
            parts.next().and_then(|name| name.strip_prefix("fuseline_")) == Some(name)
                && labels.iter().all(|(label, value)| {
                    parts.clone().any(|part| part == format!("{label}=\"{value}\""))
                })
        })
    }
}
