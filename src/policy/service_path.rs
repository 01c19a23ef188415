//! Whether a path stays below the URL that it is appended to, however a server reads it.
//!
//! Servers differ in how often they decode, and in what they take for a slash or a dot. So nothing is
//! normalised: a path that any of them could read as a path traversal is refused.

use percent_encoding::percent_decode_str;

/// `path` is empty or starts with a slash.
pub fn stays_below(path: &str) -> bool {
    let mut text = path.to_owned();
    for _ in 0..MAX_DECODINGS {
        if !is_plain(&text) {
            return false;
        }
        // Invalid UTF-8 includes the overlong forms of a dot and a slash.
        let Ok(decoded) = percent_decode_str(&text).decode_utf8() else { return false };
        if decoded == text {
            return true;
        }
        text = decoded.into_owned();
    }
    false
}

fn is_plain(path: &str) -> bool {
    // What Unicode normalisation, or Windows' best fit, turns into a dot or a slash.
    const LOOKALIKES: [char; 11] = ['\\', '．', '。', '․', '‥', '﹒', '／', '＼', '﹨', '⁄', '∕'];
    let is_dots = |segment: &str| {
        let name = segment.split([';', '?', '#']).next().unwrap_or_default();
        name.contains('.') && name.chars().all(|letter| matches!(letter, '.' | ' ' | '+'))
    };
    let has_wide_escape = |after: &str| {
        after.starts_with(['u', 'U'])
            && after.get(1..5).is_some_and(|it| it.bytes().all(|byte| byte.is_ascii_hexdigit()))
    };
    !path.starts_with("//")
        && !path.contains(|letter: char| letter.is_control() || LOOKALIKES.contains(&letter))
        && !path.split('/').any(is_dots)
        && !path.split('%').skip(1).any(has_wide_escape)
}

const MAX_DECODINGS: usize = 4;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_paths_are_accepted() {
        for path in [
            "",
            "/",
            "/a/b.json",
            "/.well-known/x",
            "/a..b",
            "/group%2Fproject",
            "/a//b",
            "/100%25",
            "/%E4%B8%96",
            "/a;v=1",
        ] {
            assert!(stays_below(path), "{path}");
        }
    }

    #[test]
    fn no_spelling_of_a_path_traversal_is_accepted() {
        for path in [
            "/..",
            "/a/../..",
            "/.",
            "/%2e%2E/x",
            "/..%2fx",
            "/%252e%252e/x",
            "/%2525252e",
            "/..;/x",
            "/.. /x",
            "/...",
            "/a%5c..%5cb",
            "/%c0%ae%c0%ae/x",
            "/%u002e%u002e/x",
            "/%EF%BC%8E%EF%BC%8E/x",
            "/a%00",
            "/.%09./x",
            "//elsewhere/x",
            "/%2Felsewhere",
            "/..%3Fx",
            "/%%32%65%%32%65/x",
        ] {
            assert!(!stays_below(path), "{path}");
        }
    }
}
