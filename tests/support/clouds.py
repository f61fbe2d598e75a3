"""Stand-in identities for the clouds' real libraries. Each gives the variables that select it."""

import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer


@contextmanager
def _token_service(prefix):
    """Issues PREFIX-1, PREFIX-2 and so on, and keeps each request's path and body."""
    asked = []

    class Service(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            asked.append(f"{self.path} {body.decode()}")
            token = {"access_token": f"{prefix}-{len(asked)}", "token_type": "Bearer"}
            life = {"expires_in": 3600, "expires_on": str(int(time.time()) + 3600)}
            self.send_response(200)
            self.send_header("content-type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(token | life | {"resource": "any"}).encode())

        do_POST = do_GET

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Service) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/token", asked
        finally:
            server.shutdown()


@contextmanager
def entra_service():
    """App Service's form of managed identity, which asks only the address that it is given."""
    with _token_service("entra-token") as (url, asked):
        variables = {"IDENTITY_ENDPOINT": url, "IDENTITY_HEADER": "stand-in"}
        only = {"AZURE_TOKEN_CREDENTIALS": "ManagedIdentityCredential", "NO_PROXY": "127.0.0.1"}
        yield variables | only, asked


@contextmanager
def service_account(folder):
    from cryptography.hazmat.primitives import serialization as forms
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    pem = key.private_bytes(forms.Encoding.PEM, forms.PrivateFormat.PKCS8, forms.NoEncryption())
    with _token_service("google-token") as (url, asked):
        account = {"type": "service_account", "project_id": "p", "client_email": "a@p.invalid"}
        path = folder / "account.json"
        path.write_text(json.dumps(account | {"private_key": pem.decode(), "token_uri": url}))
        yield {"GOOGLE_APPLICATION_CREDENTIALS": str(path), "NO_PROXY": "127.0.0.1"}, asked


def aws_keys():
    return {"AWS_ACCESS_KEY_ID": "STANDIN", "AWS_SECRET_ACCESS_KEY": "stand-in"}
