"""Links by URL name, which is the only way to reach the layers above this one."""

from django.conf import settings
from django.urls import NoReverseMatch, get_script_prefix, reverse
from django.utils.html import format_html

from fleet import pools


def url_of(name: str, *args: object) -> str:
    """Empty if there is no such page."""
    try:
        if None in args:
            return ""
        return reverse(name, args=args)
    except NoReverseMatch:
        return ""


def absolute(name: str, site: str) -> str:
    """For programs, whose addresses stand under no pool. `site` is used where PUBLIC_URL isn't set."""
    return (settings.PUBLIC_URL or site.rstrip("/")) + in_pool(reverse(name), None)


def in_pool(url: str, name: str | None) -> str:
    """The same page in another pool, or with none chosen."""
    path = url.removeprefix(get_script_prefix())
    root = get_script_prefix().removesuffix(f"pools/{pools.chosen()}/")
    if name:
        return f"{root}pools/{name}/{path}"
    return root + path


def operation_url(name: str, /, **arguments: object) -> str:
    """The page of an operation. A list as the first argument does it to several things."""
    return reverse("admin:operate", args=[name], query=arguments)


def link(text: object, name: str, *args: object) -> str:
    """Plain text if there is no such page."""
    url = url_of(name, *args)
    if url:
        return format_html('<a href="{}">{}</a>', url, text)
    return format_html("{}", text)
