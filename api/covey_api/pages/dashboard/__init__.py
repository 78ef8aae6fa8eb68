"""The dashboard. A page reads `/v1` as whoever is signed in, and a form makes one call of it."""

from covey_api.pages.dashboard import assets, batches, connections, costs, inbox, overview, runs, schedules, sign_in

ROUTERS = [page.router for page in (assets, batches, connections, costs, inbox, overview, runs, schedules, sign_in)]
