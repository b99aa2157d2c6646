from geodesics._cli.app import app

app(prog_name="geodesics")
