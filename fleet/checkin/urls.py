from django.urls import path

from fleet.checkin import PATH, views

urlpatterns = [path(PATH, views.check_in, name="check_in")]
