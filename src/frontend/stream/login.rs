//! SaslAuthenticate, with which a client logs in, and later presents a new password or token.

use wire::stream::{Response, ResponseCode, ServerCommand};

use super::error::{Result, StreamEnding};
use super::resources::{ReplyTo, StreamResources};
use crate::auth::{
    AcceptedLogin, CHALLENGE, Credentials, LoginError, LoginProtocol, Mechanism, SaslResponse, challenged_password,
};
use crate::client::ClientContext;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LoginProgress {
    /// The client must answer a challenge, or a back end has been asked.
    Unfinished,
    LoggedIn,
    Renewed,
}

#[derive(Debug)]
struct LoginAttempt {
    reply_to: ReplyTo,
    mechanism: Mechanism,
    claimed_user: String,
}

#[derive(Debug, Default)]
pub struct StreamLogin {
    /// The mechanism by which the client has logged in.
    mechanism: Option<Mechanism>,
    /// The user who has been sent a challenge.
    challenged_user: Option<Vec<u8>>,
    asked_backend: Option<LoginAttempt>,
}

impl StreamLogin {
    /// `None` until the client has logged in.
    pub fn mechanism(&self) -> Option<Mechanism> {
        self.mechanism
    }

    /// No input is parsed meanwhile.
    #[inline]
    pub fn awaits_backend(&self) -> bool {
        self.asked_backend.is_some()
    }

    pub fn authenticate(
        &mut self,
        reply_to: ReplyTo,
        mechanism: &str,
        response: &[u8],
        connection: &mut StreamResources,
        core: &ClientContext<'_>,
    ) -> Result<LoginProgress> {
        if self.mechanism.is_some_and(|first| first.name() != mechanism) {
            return fail(reply_to, ResponseCode::SaslCannotChangeMechanism, connection);
        }
        let policy = &core.settings.login;
        let offered = policy.mechanisms_for(connection.client.origin()).find(|it| it.name() == mechanism);
        let Some(mechanism) = offered else {
            return fail(reply_to, ResponseCode::SaslMechanismNotSupported, connection);
        };
        let challenged_user = self.challenged_user.take().filter(|_| mechanism == Mechanism::RabbitCrDemo);
        let said = match &challenged_user {
            Some(user) => challenged_password(response)
                .map(|password| SaslResponse::Credentials(Credentials::Password { user, password })),
            None => mechanism.read(response, &policy.anonymous),
        };
        match said {
            Some(SaslResponse::Credentials(credentials)) => {
                let claimed_user = credentials.claimed_user(connection.client.origin());
                let attempt = LoginAttempt { reply_to, mechanism, claimed_user };
                if let Some(outcome) = connection.client.check_credentials(credentials, core) {
                    return self.finish(attempt, outcome, connection, core);
                }
                self.asked_backend = Some(attempt);
            }
            Some(SaslResponse::UserOnly(user)) => {
                self.challenged_user = Some(user.to_vec());
                connection.send(ServerCommand::Response {
                    correlation_id: reply_to.correlation_id,
                    code: ResponseCode::SaslChallenge,
                    response: Response::SaslAuthenticate { challenge: CHALLENGE },
                });
            }
            None => return fail(reply_to, ResponseCode::SaslError, connection),
        }
        Ok(LoginProgress::Unfinished)
    }

    pub fn take_answer(
        &mut self,
        outcome: std::result::Result<AcceptedLogin, LoginError>,
        connection: &mut StreamResources,
        core: &ClientContext<'_>,
    ) -> Result<LoginProgress> {
        let attempt = self.asked_backend.take().expect("a back end answers only what it was asked");
        self.finish(attempt, connection.client.check_backend_login(outcome, core), connection, core)
    }

    fn finish(
        &mut self,
        LoginAttempt { reply_to, mechanism, claimed_user }: LoginAttempt,
        outcome: std::result::Result<AcceptedLogin, LoginError>,
        connection: &mut StreamResources,
        core: &ClientContext<'_>,
    ) -> Result<LoginProgress> {
        core.settings.login.attempts.record(LoginProtocol::Stream, &outcome);
        let login = match outcome {
            Ok(login) => login,
            Err(cause) => {
                tracing::warn!(peer = %connection.client.origin().peer, user = ?claimed_user, "login refused: {cause}");
                let code = match cause {
                    LoginError::NotLocal => ResponseCode::AuthenticationFailureLoopback,
                    _ => ResponseCode::AuthenticationFailure,
                };
                return fail(reply_to, code, connection);
            }
        };
        let progress = if self.mechanism.replace(mechanism).is_none() {
            connection.client.log_in(login, core.now);
            LoginProgress::LoggedIn
        } else if login.principal.name() != connection.client.user() {
            return fail(reply_to, ResponseCode::SaslCannotChangeUsername, connection);
        } else if connection.client.log_in_again(login, core.now).is_err() {
            return fail(reply_to, ResponseCode::AuthenticationFailure, connection);
        } else if !connection.client.may_stay_in_vhost(core.catalog) {
            return fail(reply_to, ResponseCode::VirtualHostAccessFailure, connection);
        } else {
            LoginProgress::Renewed
        };
        connection.respond_with_code(reply_to, ResponseCode::Ok);
        Ok(progress)
    }
}

fn fail(reply_to: ReplyTo, code: ResponseCode, connection: &mut StreamResources) -> Result<LoginProgress> {
    connection.respond_with_code(reply_to, code);
    Err(StreamEnding::silent(code.to_string()))
}
