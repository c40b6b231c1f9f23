"""`plugward serve`."""

from typing import TYPE_CHECKING, Annotated

from plugward.cli import _output
from plugward.cli._common import ConfigOption, JsonOption, StoreOption, host_for, synchronous
from plugward.cli._parser import Commands, Option
from plugward.host import Host

if TYPE_CHECKING:
    from plugward.server import Tokens

_SHORT_TOKEN = 16


def register(app: Commands) -> None:
    app.add(serve)


@synchronous
async def serve(
    port: Annotated[
        int, Option(min=0, max=65_535, metavar="N", help="The port. 0 picks a free one.")
    ] = 8787,
    bind: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    max_body: Annotated[
        int, Option(min=1, metavar="BYTES", help="The limit on a request's body.")
    ] = 16 * 2**20,
    jwt_issuer: Annotated[
        str | None,
        Option(envvar="PLUGWARD_JWT_ISSUER", metavar="URL", help="Take JWTs from this provider."),
    ] = None,
    jwt_audience: Annotated[
        str | None,
        Option(envvar="PLUGWARD_JWT_AUDIENCE", metavar="NAME", help="For whom they must be."),
    ] = None,
    jwt_jwks_url: Annotated[
        str | None,
        Option(envvar="PLUGWARD_JWT_JWKS_URL", metavar="URL", help="The provider's JWKS."),
    ] = None,
    jwt_name_claim: Annotated[
        str, Option(envvar="PLUGWARD_JWT_NAME_CLAIM", metavar="CLAIM", help="Has the name.")
    ] = "sub",
    jwt_roles_claim: Annotated[
        str, Option(envvar="PLUGWARD_JWT_ROLES_CLAIM", metavar="CLAIM", help="Has the roles.")
    ] = "roles",
    jwt_required_role: Annotated[
        str | None,
        Option(envvar="PLUGWARD_JWT_REQUIRED_ROLE", metavar="ROLE", help="Only these get in."),
    ] = None,
    jwt_admin_role: Annotated[
        str | None,
        Option(envvar="PLUGWARD_JWT_ADMIN_ROLE", metavar="ROLE", help="These may do everything."),
    ] = None,
    config: ConfigOption = None,
    store: StoreOption = None,
    as_json: JsonOption = False,
) -> None:
    """Serve the HTTP API and the operator's console.

    PLUGWARD_AGENT_TOKEN may check and report, PLUGWARD_EMBEDDER_TOKEN may also say who the owner
    is, and PLUGWARD_OPERATOR_TOKEN may do everything. If none is set, an agent's and an
    operator's are made for this run and printed. People sign in with a token from
    `plugward operators add`, or with a JWT.
    """
    from plugward import server

    given = server.Tokens.from_env()
    tokens = given or server.Tokens.random()
    host = host_for(config, store, create=True, background=True)
    ways: list[server.Authenticator] = [tokens, server.PersonalTokens(host)]
    if jwt_issuer or jwt_audience or jwt_jwks_url:
        provider = server.Jwt(
            issuer=jwt_issuer or "",
            audience=jwt_audience or "",
            jwks_url=jwt_jwks_url or "",
            name_claim=jwt_name_claim,
            roles_claim=jwt_roles_claim,
            required_role=jwt_required_role,
            admin_role=jwt_admin_role,
        )
        ways.append(provider)

    def ready(url: str) -> None:
        for warning in _warnings(host, tokens, bind):
            _output.note(f"warning: {warning}")
        _announce(url, None if given else tokens, as_json)

    await server.serve(
        host,
        port=port,
        bind=bind,
        authenticate=server.any_of(*ways),
        max_body=max_body,
        on_ready=ready,
    )


def _announce(url: str, made: "Tokens | None", as_json: bool) -> None:
    """Tokens from the environment are never printed: this output often goes to a log."""
    console = f"{url}/#token={made.operator}" if made else f"{url}/"
    if as_json:
        tokens = {"agent_token": made.agent, "operator_token": made.operator} if made else {}
        _output.dump({"url": url, "console": console, **tokens}, compact=True)
        return
    _output.line(f"Console:  {console}")
    _output.line(f"API:      {url}/v1, described at {url}/openapi.json")
    if made:
        _output.line()
        _output.line("These tokens last for this run. Set the variables to keep your own.")
        _output.line(f"  PLUGWARD_AGENT_TOKEN={made.agent}")
        _output.line(f"  PLUGWARD_OPERATOR_TOKEN={made.operator}")


def _warnings(host: Host, tokens: "Tokens", bind: str) -> list[str]:
    warnings = [f"plugin {found.plugin_id}: {found.message}" for found in host.diagnostics]
    if not host.plugins:
        warnings.append("no plugins are loaded, so every call is allowed")
    for role, token in vars(tokens).items():
        variable = f"PLUGWARD_{role.upper()}_TOKEN"
        if token is None and role != "embedder":
            warnings.append(f"{variable} is not set, so no {role} can sign in")
        elif token and len(token) < _SHORT_TOKEN:
            warnings.append(f"{variable} is short enough to guess; use {_SHORT_TOKEN} characters")
    if bind not in ("localhost", "::1") and not bind.startswith("127."):
        warnings.append("this is plain HTTP beyond loopback; put a TLS proxy in front")
    return warnings
