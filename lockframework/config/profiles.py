"""Determines the active Spring profiles, and the documents that apply under them."""

import re
from collections.abc import Container, Sequence

from lockframework.config.document import Document, Environment, Property
from lockframework.config.files import ConfigFiles
from lockframework.config.placeholders import PlaceholderResolver
from lockframework.errors import ConfigError
from lockframework.util.log import logger

MAX_PROFILE_COUNT = 100
MAX_EXPRESSION_LENGTH = 256

_PROFILE_NAME_REGEX = r"[\w.+-]+"


def read_active_documents(
    files: ConfigFiles, requested_profiles: Sequence[str], environment: Environment
) -> list[Document]:
    """Return the documents that apply, in increasing order of precedence."""
    documents = files.read_base_documents()
    referenced_profiles = {
        name
        for document in documents
        for condition in _get_profile_conditions(document)
        for name in re.findall(_PROFILE_NAME_REGEX, condition.text)
    }
    unconditional_documents = [
        document for document in documents if not _get_profile_conditions(document)
    ]
    profiles = _resolve_active_profiles(requested_profiles, unconditional_documents, environment)
    for profile, group_members in profiles.items():
        profile_documents = files.read_profile_documents(profile)
        documents += profile_documents
        is_defined = profile_documents or group_members or profile in referenced_profiles
        if profile in requested_profiles and not is_defined:
            logger.warning("Profile %r has no file or document beside %s", profile, files)
    active_documents = [
        document for document in documents if _is_document_active(document, profiles, environment)
    ]
    for document in active_documents:
        for prop in document.get_properties("spring.config.import"):
            logger.warning("%s: spring.config.import is not followed", prop.source)
    return active_documents


def _resolve_active_profiles(
    requested_profiles: Sequence[str], documents: list[Document], environment: Environment
) -> dict[str, list[str]]:
    """Map each active profile, in order of activation, to the members of its group."""
    sources = [*documents, environment]
    resolver = PlaceholderResolver(documents, environment.variables)

    def resolve_names(properties: list[Property]) -> list[str]:
        resolved_properties = map(resolver.resolve_property, properties)
        return [name for prop in resolved_properties for name in _parse_profile_names(prop)]

    def get_effective_names(key: str) -> list[str]:
        """Return the names in the source of highest precedence that sets `key`."""
        for source in reversed(sources):
            if properties := source.get_properties(key):
                return resolve_names(properties)
        return []

    argument = Property("profiles", ",".join(requested_profiles), "argument")
    pending = resolve_names(
        [prop for source in sources for prop in source.get_properties("spring.profiles.include")]
    )
    pending += _parse_profile_names(argument) or get_effective_names("spring.profiles.active")
    pending = pending or get_effective_names("spring.profiles.default") or ["default"]
    profiles: dict[str, list[str]] = {}
    while pending:
        if (profile := pending.pop(0)) not in profiles:
            profiles[profile] = get_effective_names(f"spring.profiles.group.{profile}")
            pending[:0] = profiles[profile]
        if max(len(profiles), len(pending)) > MAX_PROFILE_COUNT:
            raise ConfigError(f"spring.profiles names over {MAX_PROFILE_COUNT} profiles: use fewer")
    return profiles


def _parse_profile_names(prop: Property) -> list[str]:
    names = [name.strip() for name in prop.text.split(",") if name.strip()]
    if not all(re.fullmatch(_PROFILE_NAME_REGEX, name) for name in names):
        raise prop.create_error("must be profile names separated by commas, as in prod,eu")
    return names


def _get_profile_conditions(document: Document) -> list[Property]:
    keys = "spring.config.activate.on-profile", "spring.profiles"
    return [prop for key in keys for prop in document.get_properties(key) if prop.text]


def _is_document_active(
    document: Document, active_profiles: Container[str], environment: Environment
) -> bool:
    platform = "kubernetes" if "KUBERNETES_SERVICE_HOST" in environment.variables else "none"
    required_platforms = document.get_properties("spring.config.activate.on-cloud-platform")
    if any(prop.text.lower() != platform for prop in required_platforms):
        return False
    conditions = _get_profile_conditions(document)
    return not conditions or any(
        _evaluate_profile_expression(condition, active_profiles) for condition in conditions
    )


def _evaluate_profile_expression(condition: Property, active_profiles: Container[str]) -> bool:
    """Evaluate "a, b" or "!a & (b | c)". As in Spring, mixing & and | requires parentheses."""
    syntax_error = condition.create_error(
        'must be a profile or a condition such as "prod & (eu | !test)"'
    )

    def evaluate_operand(tokens: list[str]) -> bool:
        token = tokens.pop(0)
        if token == "!":
            return not evaluate_operand(tokens)
        if token == "(":
            return evaluate_until(tokens, end_token=")")
        if not re.fullmatch(_PROFILE_NAME_REGEX, token):
            raise syntax_error
        return token in active_profiles

    def evaluate_until(tokens: list[str], end_token: str) -> bool:
        results = [evaluate_operand(tokens)]
        operator = tokens[0]
        while (token := tokens.pop(0)) != end_token:
            if token != operator or token not in ("&", "|"):
                raise syntax_error
            results.append(evaluate_operand(tokens))
        return all(results) if operator == "&" else any(results)

    if len(condition.text) > MAX_EXPRESSION_LENGTH:
        raise condition.create_error(f"is over {MAX_EXPRESSION_LENGTH} characters long: shorten it")
    alternatives = [
        re.findall(rf"{_PROFILE_NAME_REGEX}|\S", text) for text in condition.text.split(",")
    ]
    return any(evaluate_until([*tokens, ""], end_token="") for tokens in alternatives if tokens)
