//! Reads the counts out of a file of Callgrind's that was written without compression.

use anyhow::{Context, Result, ensure};

use super::lockstep::LIBRARY;
use super::record::Counts;

pub fn totals(text: &str) -> Result<Counts> {
    ensure!(text.contains("\nevents: Ir sysCount"), "not a profile with system calls");
    let mut totals = Counts::default();
    let (mut object, mut function, mut callee) = ("", "", "");
    let mut lines = text.lines();
    while let Some(line) = lines.next() {
        if let Some(costs) = line.strip_prefix("summary: ") {
            totals.system_calls += costs.split_whitespace().nth(1).map_or(Ok(0.0), str::parse)?;
        } else if let Some(path) = line.strip_prefix("ob=") {
            object = path;
        } else if let Some(name) = line.strip_prefix("fn=") {
            function = name;
        } else if let Some(name) = line.strip_prefix("cfn=") {
            callee = name;
        } else if let Some(call) = line.strip_prefix("calls=") {
            let count: f64 = call.split(' ').next().context("a call has no count")?.parse()?;
            if allocates(callee) && !is_in_allocator(function) {
                totals.allocations += count;
            }
            // With several threads, only the summary has every system call, and many are put in
            // the wrong function. So these are taken off by how often they were called.
            if object.ends_with(LIBRARY) && is_added_system_call(callee) {
                totals.system_calls -= count;
            }
            // The next line is the callee's cost, which the callee's own lines give too.
            lines.next();
        } else if line.starts_with(|first: char| first.is_ascii_digit())
            && !is_lockstep(object, function)
        {
            // A position comes first, and a cost of zero is left out.
            totals.instructions += line.split_whitespace().nth(1).map_or(Ok(0.0), str::parse)?;
        }
    }
    Ok(totals)
}

/// Rust allocates with mimalloc, and the libraries in C with the C library.
fn allocates(function: &str) -> bool {
    (function.starts_with("mi_") && function.contains("alloc"))
        || matches!(function, "malloc" | "calloc" | "realloc" | "posix_memalign")
}

fn is_in_allocator(function: &str) -> bool {
    function.trim_start_matches('_').starts_with("mi_") || allocates(function)
}

/// The library waits in the C library's `poll`, which brings the bookkeeping for cancellation.
fn is_lockstep(object: &str, function: &str) -> bool {
    object.ends_with(LIBRARY) || function == "poll" || function.ends_with("_asynccancel")
}

/// Reading the clock is a system call only because Valgrind hides the vDSO.
fn is_added_system_call(function: &str) -> bool {
    function == "poll" || function.starts_with("clock_gettime")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_counted_twice() {
        let counts = parse(
            "summary: 160 2 1\nfn=serve\n10 100\ncfn=mi_malloc_aligned\ncalls=3 0 \n11 50\n\
             cfn=writev\ncalls=2 0 \n12 10 2 1\ncfn=mi_free\ncalls=3 0 \n13 0\n\n\
             fn=mi_malloc_aligned\n0 20\ncfn=mi_theap_malloc_aligned\ncalls=3 0 \n0 30\n\n\
             fn=mi_theap_malloc_aligned\n0 30\n\n\
             fn=writev\n26 10\n26 0 2 1\n\ntotals: 160 2 1\n",
        );
        assert_eq!(counts, Counts { instructions: 160.0, allocations: 3.0, system_calls: 2.0 });
    }

    #[test]
    fn what_the_measuring_adds_is_left_out() {
        let counts = parse(
            "summary: 185 12 120\nob=/tmp/a/lockstep.so\nfn=epoll_wait\n0 70\ncfn=poll\ncalls=6 0 \n0 90 6\n\
             fn=clock_gettime\ncfn=clock_gettime@@GLIBC_2.17\ncalls=5 0 \n0 5 5\n\
             ob=/lib/libc.so.6\nfn=epoll_wait\n30 20 3\nfn=poll\n29 90 4 120\n\
             fn=clock_gettime@@GLIBC_2.17\n42 5 5\n",
        );
        assert_eq!(counts, Counts { instructions: 25.0, allocations: 0.0, system_calls: 1.0 });
    }

    #[test]
    fn a_profile_without_system_calls_is_refused() {
        assert!(totals("\nevents: Ir\nfn=serve\n1 1\n").is_err());
    }

    fn parse(body: &str) -> Counts {
        totals(&format!("version: 1\nevents: Ir sysCount sysTime\n\n{body}")).unwrap()
    }
}
