//! Reads or cancels a turn wherever it runs: here, or at another gateway of the same store.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Gateway;
use super::relay::{self, Found};
use crate::digest::Digest;
use crate::turn::{Error, THIS_GATEWAY, TurnId, TurnReader};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Ask {
    Join(Uuid),
    Cancel(Uuid),
    TakeOver { request: Digest, number: u32 },
}

impl Gateway {
    pub async fn join(&self, id: TurnId, live: bool) -> Result<Option<TurnReader>, Error> {
        Ok(match self.ask(id.gateway, Ask::Join(id.uuid), live).await? {
            Found::Turn(reply) => Some(reply),
            Found::Nothing | Found::GatewayGone => None,
        })
    }

    pub async fn cancel(&self, id: TurnId) -> Result<(), Error> {
        if let Found::Turn(mut reply) = self.ask(id.gateway, Ask::Cancel(id.uuid), false).await? {
            reply.wait_for_end().await;
        }
        Ok(())
    }

    pub(super) async fn ask(&self, gateway: Uuid, ask: Ask, live: bool) -> Result<Found, Error> {
        if gateway == *THIS_GATEWAY {
            return Ok(self.find(ask, live).await.map_or(Found::Nothing, Found::Turn));
        }
        let Some(store) = self.store.shared() else { return Ok(Found::GatewayGone) };
        relay::follow(store, gateway, &ask, live).await
    }

    pub(super) async fn find(&self, ask: Ask, live: bool) -> Option<TurnReader> {
        let running = |turn| self.running.lock().get(&turn).cloned();
        match ask {
            Ask::Join(turn) => Some(running(turn)?.output.reader(live)),
            Ask::Cancel(turn) => Some(
                running(turn).inspect(|turn| turn.output.request_cancel())?.output.reader(live),
            ),
            Ask::TakeOver { request, number } => {
                self.attempts.take_over(request, number, live).await
            }
        }
    }
}
