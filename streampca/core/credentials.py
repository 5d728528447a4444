"""Telling the failures of an S3 client that come from its credentials."""

from streampca.core.errors import AccessError

# The classes of botocore's errors for credentials that it can't find or load.
NOT_LOADED = (
    "NoCredentialsError",
    "PartialCredentialsError",
    "CredentialRetrievalError",
    "ProfileNotFound",
    "TokenRetrievalError",
    "SSOTokenLoadError",
    "UnauthorizedSSOTokenError",
)
# The codes of S3 and MinIO for bad credentials that s3fs does not turn into a PermissionError.
REFUSED = ("InvalidToken", "InvalidTokenId", "TokenRefreshRequired", "AuthorizationHeaderMalformed")
# s3fs makes a PermissionError of these too, but other credentials would not help.
UNRELATED = ("RequestTimeTooSkewed", "InvalidObjectState", "IllegalLocationConstraintException")


def access_error(place: str, error: Exception) -> AccessError | None:
    """Return the error to show if `error` comes from missing or refused credentials, and otherwise None.

    It quotes no message of the client or the server, since those may hold a key.
    """
    kind = type(error).__name__
    if kind in NOT_LOADED:
        return AccessError(
            f"{place} needs credentials, but none could be loaded ({kind}). "
            "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
        )

    original = error.__cause__  # botocore's
    response = getattr(original, "response", None)
    code = response.get("Error", {}).get("Code", "") if isinstance(response, dict) else ""
    # The answer to a HEAD request has no body, so an expired token shows only as its status.
    is_bad_token = code == "400" and getattr(original, "operation_name", "").startswith("Head")
    is_denied = isinstance(error, PermissionError) and code not in UNRELATED
    if is_denied or is_bad_token or code in REFUSED:
        return AccessError(
            f"The store refused the credentials for {place} ({code or 'access denied'}). Check that "
            "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE, are right for this endpoint, "
            "have not expired, and give access to this path."
        )
    return None
