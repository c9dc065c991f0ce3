"""`elision report` and `elision dashboard`."""

from argparse import Namespace
from contextlib import suppress

from elision.services import listening, progress
from elision.services.cli.outcome import Outcome
from elision.services.config.schema import Gateway
from elision.services.run_folder import RunFolder


def report(arguments: Namespace) -> Outcome:
    from elision.services.dashboard.report import write

    first, *others = arguments.run_dirs
    out = arguments.out or (first / "comparison.html" if others else RunFolder(first).report)
    write(arguments.run_dirs, out)
    return Outcome({"out": str(out)}, f"Wrote {out}")


def dashboard(arguments: Namespace) -> Outcome:
    token = listening.token_for(arguments.host, "--host")
    listening.check_certificate(arguments.certificate, arguments.key_file, "--certificate")
    with listening.listen(arguments.host, arguments.port) as socket:
        from elision.services.dashboard.overview import open_runs
        from elision.services.dashboard.server import Dashboard
        from elision.services.gateway import access, listener

        place = Gateway(
            host=arguments.host,
            port=socket.getsockname()[1],
            certificate=arguments.certificate,
            key_file=arguments.key_file,
        )
        server = listener.http_server(Dashboard(open_runs(arguments.run_dirs), token), place)
        # The token itself stays out of the log.
        url = f"{listening.url(place)}{access.prefix(token and f'${listening.TOKEN_VARIABLE}')}/"
        with suppress(KeyboardInterrupt):
            progress.say(f"The dashboard is at {url} until Ctrl-C")
            server.run([socket])
    return Outcome({"url": url}, "The dashboard has stopped")
