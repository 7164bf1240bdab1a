//! An Apptainer definition file, kept line by line so that an edit leaves the rest as it was typed.

mod arguments;
mod environment;
mod file;
mod grammar;
mod header;
mod pins_block;
mod repair_block;
mod sections;

pub use arguments::parse_argument_file;
pub use file::Definition;
pub use sections::Section;

#[cfg(test)]
mod tests {
    use super::repair_block::{BLOCK_BEGIN, BLOCK_END};
    use super::*;

    fn image(text: &str) -> String {
        Definition::parse(text.as_bytes())
            .and_then(|definition| definition.image())
            .unwrap_or_else(|error| error.to_string())
    }

    #[test]
    fn reads_the_header_as_the_runtimes_do() {
        assert_eq!(
            image(
                "# x\nBootStrap : docker\n from: app:1 # y\nRegistry: hub.example\n%post\nFrom: no"
            ),
            "docker://hub.example/app:1"
        );
        assert_eq!(
            image("Bootstrap: docker\nFrom: app:{{ V }}\n%arguments\n  V=2\n"),
            "docker://app:2"
        );
    }

    #[test]
    fn refuses_by_name() {
        assert!(image("Bootstrap: docker\nFrom: app:{{ V }}\n").contains("build argument V"));
        assert!(image("Bootstrap: yum\n").contains("`Bootstrap: yum`"));
    }

    #[test]
    fn the_last_stage_stands_for_the_file() {
        let text = "Bootstrap: docker\nFrom: a\n%post\nmake\nBootstrap: oras\nFrom: b\n";
        assert_eq!(image(text), "oras://b");
        let definition = Definition::parse(text.as_bytes()).unwrap();
        let stages = definition.stages();
        assert_eq!(stages[0].image().unwrap(), "docker://a");
        assert_eq!(
            Vec::from_iter(stages.iter().map(Definition::runs_commands)),
            [true, false]
        );
        assert_eq!(definition.bytes(), text.as_bytes());
    }

    #[test]
    fn the_block_goes_before_the_users_commands() {
        let with_block = |text: &str| {
            let mut definition = Definition::parse(text.as_bytes()).unwrap();
            definition.set_block(Some(vec!["old".into()]));
            definition.set_block(Some(vec!["new".into()]));
            String::from_utf8(definition.bytes())
                .unwrap()
                .replace(BLOCK_BEGIN, "[")
                .replace(BLOCK_END, "]")
        };
        assert_eq!(
            with_block("From: a\n\n# pip\n%post\nx"),
            "From: a\n\n%setup\n[\nnew\n]\n\n# pip\n%post\nx\n"
        );
        assert_eq!(
            with_block("From: a\n%post\nx\n%setup\ny"),
            "From: a\n%post\nx\n%setup\n[\nnew\n]\ny\n"
        );
    }

    #[test]
    fn bytes_that_are_not_utf_8_stay() {
        let saved = b"Bootstrap: docker\nFrom: a\n%labels\n  Author Ren\xe9\n";
        assert_eq!(Definition::parse(saved).unwrap().bytes(), saved);
    }
}
