//! Prints each finding as it is made, and remembers whether any was a breach.

use anyhow::{Result, ensure};

#[derive(Default)]
pub struct Report {
    breaches: usize,
}

impl Report {
    pub fn check(&mut self, holds: bool, finding: String) {
        self.breaches += usize::from(!holds);
        println!("  {:6}  {finding}", if holds { "ok" } else { "BREACH" });
    }

    pub fn finish(self) -> Result<()> {
        ensure!(self.breaches == 0, "{} checks failed", self.breaches);
        Ok(())
    }
}
