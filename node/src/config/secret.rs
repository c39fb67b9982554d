//! The file of `--admin-secret-file`.

use anyhow::{Result, ensure};
use holdfast_broker::Secret;

/// One line, without what an editor or a shell puts around it.
pub(super) fn parse(text: &str) -> Result<Secret> {
    let line = text.trim_start_matches('\u{feff}').trim();
    ensure!(
        !line.contains(char::is_control),
        "it must hold the secret alone, on one line, as UTF-8"
    );
    let secret = Secret::new(line);
    Ok(secret.check().map(|()| secret)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_secret_is_the_one_line() {
        for text in ["open sesame", "open sesame\n", "\u{feff}\r\n open sesame \r\n\r\n"] {
            assert_eq!(parse(text).unwrap().expose(), "open sesame");
        }
        for (text, want) in
            [("\n", "8 to 256"), ("# admin\nopen sesame", "one line"), ("o\0p\0e\0n\0", "UTF-8")]
        {
            assert!(parse(text).unwrap_err().to_string().contains(want), "{text:?}");
        }
    }
}
