//! RocketMQ's users. A "super" user is one who may administer everything.

use std::time::Duration;

use holdfast_broker::{AccessKey, Code, Grant, Need, Result, Secret, User};
use serde::Deserialize;
use serde_json::{Value, json};

use super::done_unless_missing;
use crate::remoting::{
    dispatch::{Call, found},
    wire::{Command, code::request},
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    password: Option<String>,
    user_type: Option<String>,
    user_status: Option<String>,
}

impl Info {
    fn of(call: &Call) -> Result<(AccessKey, Self)> {
        let info: Self = call.request.json_body()?;
        if info.user_status.as_ref().is_some_and(|status| status.eq_ignore_ascii_case("disable")) {
            let fault = "Holdfast cannot disable a user: use `holdfast user revoke` or `holdfast user delete`";
            return Err(Code::InvalidArgument.because(fault));
        }
        Ok((AccessKey::new(call.request.fields.text("username")?)?, info))
    }

    fn secret(&self) -> Option<Secret> {
        self.password.as_ref().filter(|it| !it.is_empty()).map(Secret::new)
    }

    fn is_super(&self) -> Option<bool> {
        self.user_type
            .as_ref()
            .filter(|it| !it.is_empty())
            .map(|it| it.eq_ignore_ascii_case("super"))
    }
}

pub(super) async fn create(call: Call) -> Result<Command> {
    let (name, info) = Info::of(&call)?;
    let secret = info.secret().ok_or_else(|| Code::InvalidArgument.because("give a password"))?;
    let grants = Vec::from_iter((info.is_super() == Some(true)).then(Grant::everything));
    match call.session.create_user(&name, secret.clone(), grants).await {
        Err(error)
            if error.code == Code::Conflict && call.session.has_secret(&name, &secret).await? => {}
        created => _ = created?,
    }
    Ok(Command::success())
}

pub(super) async fn update(call: Call) -> Result<Command> {
    let (name, info) = Info::of(&call)?;
    if let Some(is_super) = info.is_super() {
        let (old, new) = (vec![Grant::everything()], is_super.then(Grant::everything));
        call.session.regrant(&name, old, Vec::from_iter(new)).await?;
    }
    // Last, since it may be the caller's own.
    if let Some(secret) = info.secret() {
        call.session.rotate_secret(&name, secret, Duration::ZERO).await?;
    }
    Ok(Command::success())
}

pub(super) async fn delete(call: Call) -> Result<Command> {
    let name = AccessKey::new(call.request.fields.text("username")?)?;
    done_unless_missing(call.session.delete_user(&name).await)
}

pub(super) async fn find(call: &Call, name: &str) -> Result<User> {
    let (name, users) = (AccessKey::new(name)?, call.session.users().await?);
    let user = users.into_iter().find(|user| user.access_key == name);
    user.ok_or_else(|| Code::UserNotFound.because(format_args!("there is no user {name}")))
}

/// RocketMQ shows passwords. Holdfast never does.
fn describe(user: &User) -> Value {
    let kind = if Need::ADMINISTER.is_met_by(&user.grants) { "Super" } else { "Normal" };
    json!({"userStatus": "enable", "userType": kind, "username": user.access_key})
}

pub(super) async fn show(call: Call) -> Result<Command> {
    let fields = &call.request.fields;
    if call.request.code == request::GET_USER {
        return found(describe(&find(&call, fields.text("username")?).await?));
    }
    let (users, part) = (call.session.users().await?, fields.get("filter").unwrap_or_default());
    found(
        users
            .iter()
            .filter(|it| it.access_key.as_str().contains(part))
            .map(describe)
            .collect::<Value>(),
    )
}
