//! The home folder that an image had under Docker.

use crate::image::Image;

/// The HOME of a Docker container: that of Env, else the one that `/etc/passwd` gives the image's USER, else root's.
pub fn home_under_docker(image: &Image) -> String {
    if let Some(home) = image.env.get("HOME").filter(|home| home.starts_with('/')) {
        return home.to_owned();
    }
    let user_and_group = image.config.text("User");
    let user = user_and_group.split(':').next().unwrap_or_default();
    let passwd = image.rootfs.text("/etc/passwd").unwrap_or_default();
    for line in passwd.lines() {
        let fields: Vec<&str> = line.split(':').collect();
        if let [name, _password, uid, _gid, _comment, home, ..] = fields[..]
            && !user.is_empty()
            && (user == name || user == uid)
        {
            return home.into();
        }
    }
    "/root".into()
}
